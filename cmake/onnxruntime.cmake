# ONNX Runtime is not linked. The program opens it as it starts, and looks beside itself first, so
# this puts it there in the build folder and in the packages.

set(HOTROW_ONNXRUNTIME "" CACHE PATH
    "A folder with libonnxruntime.so.1, any providers' libraries, and their licences in licences/")
if(NOT HOTROW_ONNXRUNTIME STREQUAL "${HOTROW_ONNXRUNTIME_COPIED}")
  file(GLOB stale ${PROJECT_BINARY_DIR}/libonnxruntime*)
  foreach(file IN LISTS stale)
    file(REMOVE ${file})
  endforeach()
  set(HOTROW_ONNXRUNTIME_COPIED "${HOTROW_ONNXRUNTIME}" CACHE INTERNAL "")
endif()
if(NOT HOTROW_ONNXRUNTIME)
  message(STATUS "ONNX Runtime: none is bundled, so scores need one in the system's folders")
  return()
endif()
if(NOT EXISTS ${HOTROW_ONNXRUNTIME}/libonnxruntime.so.1)
  message(FATAL_ERROR "HOTROW_ONNXRUNTIME: ${HOTROW_ONNXRUNTIME} has no libonnxruntime.so.1")
endif()

message(STATUS "ONNX Runtime: from ${HOTROW_ONNXRUNTIME}")
file(GLOB libraries ${HOTROW_ONNXRUNTIME}/libonnxruntime.so.1
     ${HOTROW_ONNXRUNTIME}/libonnxruntime_providers_*.so)
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(COPY_FILE ${library} ${PROJECT_BINARY_DIR}/${name} ONLY_IF_DIFFERENT)
  install(FILES ${PROJECT_BINARY_DIR}/${name} DESTINATION lib/hotrow COMPONENT runtime)
endforeach()
install(DIRECTORY ${HOTROW_ONNXRUNTIME}/licences/ DESTINATION share/doc/hotrow/onnxruntime
        COMPONENT runtime OPTIONAL)
