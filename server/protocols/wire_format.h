// Protobuf's wire format, for messages that are read in place from gRPC's slices.

#pragma once

#include <cstdint>
#include <optional>

#include "base/wire_format.h"
#include "google/protobuf/io/coded_stream.h"

namespace hotrow {

// Skips the value of the field whose tag has just been read. Returns its length if it is delimited,
// 0 for any other wire type, and nothing if it is malformed.
inline std::optional<int> SkipField(google::protobuf::io::CodedInputStream& in, uint32_t tag) {
  uint64_t number = 0;
  int length = 0;
  const uint32_t wire_type = tag & 7;
  const bool skipped =
      (wire_type == kVarint && in.ReadVarint64(&number)) || (wire_type == kFixed64 && in.Skip(8)) ||
      (wire_type == kFixed32 && in.Skip(4)) ||
      (wire_type == kDelimited && in.ReadVarintSizeAsInt(&length) && in.Skip(length));
  return skipped ? std::optional(length) : std::nullopt;
}

}  // namespace hotrow
