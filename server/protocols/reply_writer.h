// Builds a Protobuf message as gRPC slices that point to the tensors' bytes, without copying them.
// For a large reply that copy would cost more than the lookup.

#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "engine/request/lookup.h"
#include "grpcpp/support/byte_buffer.h"

namespace hotrow {

class ReplyWriter {
 public:
  // The bytes of the message that are not tensor data. Append to this whatever comes before the
  // next AppendBorrowed().
  std::string& framing() { return framing_; }

  // Continues the message with bytes that belong to the reply given to Finish().
  void AppendBorrowed(std::span<const std::byte> bytes);

  // The reply's buffer lives until gRPC has released every slice.
  grpc::ByteBuffer Finish(Reply reply) &&;

 private:
  struct Borrowed {
    size_t position;  // Where in `framing_` these bytes belong.
    std::span<const std::byte> bytes;
  };

  std::string framing_;
  absl::InlinedVector<Borrowed, 2> borrowed_;
};

}  // namespace hotrow
