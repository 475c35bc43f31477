// Protobuf's wire format, for the messages that are read and written in place.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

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

// For that many bytes to follow.
inline void AppendFieldHeader(std::string& out, int field, size_t bytes) {
  AppendVarint(out, field << 3 | kDelimited);
  AppendVarint(out, bytes);
}

inline void AppendStringField(std::string& out, int field, std::string_view value) {
  AppendFieldHeader(out, field, value.size());
  out += value;
}

}  // namespace hotrow
