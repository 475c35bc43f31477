# CPack runs this on the staged files. The libraries that the program needs become Depends, and
# those that only a GPU plug-in needs become Suggests. CPack's own scan would put both in Depends,
# and so make every user install ROCm.

if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()

function(hotrow_debian_depends staging)
  set(folder ${staging}/runtime${CPACK_PACKAGING_INSTALL_PREFIX}/${CPACK_HOTROW_PROGRAM_FOLDER})
  file(GLOB plugins ${folder}/libhotrow_*.so)
  file(WRITE ${staging}/debian/control "")  # dpkg-shlibdeps expects to be in a source package.
  execute_process(
    COMMAND dpkg-shlibdeps -O --ignore-missing-info -dDepends ${folder}/hotrow -dSuggests ${plugins}
    WORKING_DIRECTORY ${staging}
    RESULT_VARIABLE result OUTPUT_VARIABLE fields ERROR_VARIABLE complaints)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "dpkg-shlibdeps, of the package dpkg-dev: ${result}\n${complaints}")
  endif()
  foreach(field IN ITEMS Depends Suggests)
    if(fields MATCHES "shlibs:${field}=([^\n]+)")
      string(TOUPPER ${field} name)
      set(CPACK_DEBIAN_RUNTIME_PACKAGE_${name} "${CMAKE_MATCH_1}" PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

hotrow_debian_depends(${CPACK_TEMPORARY_DIRECTORY})
