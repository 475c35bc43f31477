// Builds a Protobuf message as gRPC slices, lending tensors' bytes rather than copying them. For a
// large reply that copy would cost more than the lookup.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/lookup.h"
#include "grpcpp/support/byte_buffer.h"

namespace hotrow {

// Protobuf's wire types.
inline constexpr uint32_t kVarint = 0;
inline constexpr uint32_t kFixed64 = 1;
inline constexpr uint32_t kDelimited = 2;
inline constexpr uint32_t kFixed32 = 5;

// Protobuf's wire format, appended to a string.
void AppendVarint(std::string& out, uint64_t value);
void AppendNumberField(std::string& out, int field, uint64_t value);
void AppendFieldHeader(std::string& out, int field,
                       size_t bytes);  // For that many bytes to follow.
void AppendStringField(std::string& out, int field, std::string_view value);

class ReplyWriter {
 public:
  // The message's own bytes: append to this whatever comes before the next Lend().
  std::string& framing() { return framing_; }

  // Continues the message with bytes that belong to the reply given to Finish().
  void Lend(std::span<const std::byte> bytes) { loans_.push_back({framing_.size(), bytes}); }

  // `reply` lives until gRPC has let go of every slice.
  grpc::ByteBuffer Finish(Reply reply) &&;

 private:
  struct Loan {
    size_t position;  // In `framing_`.
    std::span<const std::byte> bytes;
  };

  std::string framing_;
  std::vector<Loan> loans_;
};

}  // namespace hotrow
