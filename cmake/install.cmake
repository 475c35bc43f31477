# What `cmake --install` installs, as the component `runtime`, and how `cpack` packages it.

include(GNUInstallDirs)

# The program looks for plug-ins beside its real path, so they share a folder, and bin/ has a link.
set(program_folder lib/hotrow)
set(targets hotrow hotrow_cuda_plugin)
if(TARGET hotrow_hip_plugin)
  list(APPEND targets hotrow_hip_plugin hotrow_gpu_trial)
endif()
foreach(target IN LISTS targets)
  if(TARGET ${target})
    # Libraries outside the system's folders, such as ROCm's or conda's, must still be found.
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${target} DESTINATION ${program_folder} COMPONENT runtime)
  endif()
endforeach()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/install)
file(CREATE_LINK ../${program_folder}/hotrow ${PROJECT_BINARY_DIR}/install/hotrow SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/install/hotrow DESTINATION bin COMPONENT runtime)
install(PROGRAMS k8s/hotrow/files/hotrow-sync DESTINATION bin COMPONENT runtime)

set(data_folder ${CMAKE_INSTALL_DATADIR}/hotrow)
install(DIRECTORY proto config deploy/monitoring DESTINATION ${data_folder} COMPONENT runtime
        FILES_MATCHING REGEX "\\.(proto|yaml|json)$")
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT runtime)
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT runtime)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright COMPONENT runtime)

# One archive with everything, and a Debian package for each component.
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_FILE_NAME hotrow-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "The hotrow project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "lookup and scoring server for recommendation models")
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION
    "Serves the embeddings and scores of a PyTorch or TorchRec model over gRPC, on a CPU or a GPU.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
get_cmake_property(CPACK_COMPONENTS_ALL COMPONENTS)  # Unless told, CPack ignores a lone component.
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME hotrow)
set(CPACK_DEBIAN_DEV_DESCRIPTION "The C++ client library, its headers and its CMake package.")
set(CPACK_DEBIAN_DEV_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS
    "libabsl-dev, libgrpc++-dev, libprotobuf-dev, libssl-dev, protobuf-compiler-grpc")
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/deploy/package/debian_depends.cmake)
set(CPACK_HOTROW_PROGRAM_FOLDER ${program_folder})
include(CPack)
