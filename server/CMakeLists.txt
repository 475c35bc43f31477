hotrow_library(server
  SOURCES address.cc call.cc embeddings_protocol.cc health.cc grpc_setup.cc introspection.cc
          lookup_call.cc metrics.cc reply_writer.cc server.cc slow_log.cc
  PUBLIC hotrow::engine hotrow::proto
  PRIVATE absl::synchronization gRPC::grpc++_reflection prometheus-cpp::core prometheus-cpp::pull)
target_compile_definitions(hotrow_server PUBLIC HOTROW_VERSION="${PROJECT_VERSION}")
