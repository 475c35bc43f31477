// Settings of gRPC and of the process that every server here needs.

#pragma once

#include <cstddef>

namespace grpc {
class ServerBuilder;
}

namespace hotrow {

// Starts gRPC for the life of the process, and sends what it and Protobuf would print to our own
// log, at debug level: they report clients' mistakes as errors, without limit. Later versions
// of those libraries log through Abseil, and are left alone.
void SetUpGrpc();

// Whether gRPC has run out of descriptors. Version 1.51 then never accepts a connection again.
bool ListenerHasFailed();

// Replaces gRPC's unsafe defaults. Once gRPC holds `buffer_bytes` for connections and for requests
// that are still arriving, it ends some of them.
void HardenServer(grpc::ServerBuilder& builder, size_t max_request_bytes, size_t buffer_bytes);

}  // namespace hotrow
