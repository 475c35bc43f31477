// Protobuf's wire format, for the messages that are read and written without its library.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

// One field of a message, which it points into.
struct WireField {
  int number = 0;
  uint32_t wire_type = kVarint;
  uint64_t value = 0;        // Of a varint.
  std::string_view payload;  // Of any other type.
  std::string_view encoded;  // The whole field, with its tag.
};

// Returns a message's fields in order, or nothing if it is malformed.
std::optional<std::vector<WireField>> SplitFields(std::string_view message);

}  // namespace hotrow
