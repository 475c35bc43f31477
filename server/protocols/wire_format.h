// Protobuf's wire format, for the messages that are read and written in place.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "google/protobuf/io/coded_stream.h"

namespace hotrow {

// Wire types.
inline constexpr uint32_t kVarint = 0;
inline constexpr uint32_t kFixed64 = 1;
inline constexpr uint32_t kDelimited = 2;
inline constexpr uint32_t kFixed32 = 5;

inline void AppendVarint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

inline void AppendNumberField(std::string& out, int field, uint64_t value) {
  AppendVarint(out, field << 3 | kVarint);
  AppendVarint(out, value);
}

inline void AppendFixed64Field(std::string& out, int field, uint64_t value) {
  AppendVarint(out, field << 3 | kFixed64);
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Starts a length-delimited field. The caller appends its `bytes` next.
inline void AppendFieldHeader(std::string& out, int field, size_t bytes) {
  AppendVarint(out, field << 3 | kDelimited);
  AppendVarint(out, bytes);
}

inline void AppendStringField(std::string& out, int field, std::string_view value) {
  AppendFieldHeader(out, field, value.size());
  out += value;
}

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
