// A wire protocol for lookups: a way to decode a request, and to encode the engine's reply.

#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/lookup.h"
#include "grpcpp/support/byte_buffer.h"

namespace hotrow {

// One RPC's use of a protocol.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // Consumes `message`. The view points into this object.
  virtual absl::StatusOr<RequestView> Decode(grpc::ByteBuffer& message) = 0;

  virtual grpc::ByteBuffer Encode(Reply reply) const = 0;
};

using Protocol = std::unique_ptr<Exchange> (*)();

}  // namespace hotrow
