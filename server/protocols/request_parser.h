// Parses a request so that the memory it takes is bounded by its size on the wire. A request's bulk
// fields are its lists of ids, lengths and weights.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "base/units.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/byte_buffer.h"

namespace hotrow {

// The most bytes of a request outside its bulk fields. Parsing can turn two bytes of names, groups
// or unknown fields into a 50-byte object, so they are measured first.
inline constexpr size_t kMaxNameBytes = kMiB;

// A repeated field of bytes, or of fixed-width numbers, packed or one by one. With any other wire
// type it would be an unknown field.
struct BulkField {
  uint32_t number;
  uint32_t unpacked_wire_type;
};

// Parses `bytes` into `request`, and releases them.
absl::Status ParseRequest(grpc::ByteBuffer& bytes, std::span<const BulkField> bulk,
                          google::protobuf::Message& request);

}  // namespace hotrow
