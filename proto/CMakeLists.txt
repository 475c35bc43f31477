set(generated)
foreach(name IN ITEMS hotrow/v1/embeddings grpc/health/v1/health)
  set(outputs ${name}.pb.cc ${name}.pb.h ${name}.grpc.pb.cc ${name}.grpc.pb.h)
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${name}.proto
    DEPENDS ${name}.proto
    VERBATIM)
  list(APPEND generated ${outputs})
endforeach()

hotrow_library(proto SOURCES ${generated} PUBLIC gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(hotrow_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(hotrow_proto PRIVATE -w)
set_target_properties(hotrow_proto PROPERTIES UNITY_BUILD OFF)
