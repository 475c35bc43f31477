hotrow_library(server
  SOURCES server.cc channels/renewed_channel.cc channels/stream_pool.cc
          limits/partial_requests.cc
          metrics/metrics.cc metrics/metrics_endpoint.cc metrics/metrics_page.cc
          metrics/model_metrics.cc metrics/slow_log.cc metrics/state_metrics.cc
          net/connections.cc net/listener.cc net/listening_sockets.cc
          protocols/embeddings_protocol.cc protocols/grpc_peers.cc protocols/inference_inputs.cc
          protocols/inference_metadata.cc protocols/inference_protocol.cc protocols/introspection.cc
          protocols/reply_writer.cc protocols/request_parser.cc protocols/services.cc
          protocols/shard_protocol.cc
          rpc/call.cc rpc/credentials.cc rpc/event.cc rpc/grpc_setup.cc rpc/health.cc
          rpc/lookup_call.cc rpc/poller.cc rpc/query_call.cc rpc/rpc_server.cc
  PUBLIC hotrow::client hotrow::lifecycle hotrow::scoring hotrow::server_proto prometheus-cpp::core
         ZLIB::ZLIB
  PRIVATE absl::synchronization gRPC::grpc++_reflection PkgConfig::microhttpd)
if(TARGET absl::log_sink_registry)
  target_link_libraries(hotrow_server PRIVATE absl::log_globals absl::log_initialize
                                              absl::log_sink_registry)
endif()
target_compile_definitions(hotrow_server PUBLIC HOTROW_VERSION="${PROJECT_VERSION}")
