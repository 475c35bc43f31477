#include "base/wire_format.h"

namespace hotrow {
namespace {

// These remove what they return from the front of `rest`.

std::optional<uint64_t> TakeVarint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

std::optional<WireField> TakeField(std::string_view& rest) {
  const std::string_view start = rest;
  const std::optional<uint64_t> tag = TakeVarint(rest);
  if (!tag || *tag > UINT32_MAX || *tag >> 3 == 0) return std::nullopt;
  WireField field{static_cast<int>(*tag >> 3), static_cast<uint32_t>(*tag & 7)};
  std::optional<uint64_t> number;  // A varint's value, or the size of any other payload.
  if (field.wire_type == kVarint || field.wire_type == kDelimited) number = TakeVarint(rest);
  if (field.wire_type == kFixed32) number = 4;
  if (field.wire_type == kFixed64) number = 8;
  if (!number) return std::nullopt;
  if (field.wire_type == kVarint) {
    field.value = *number;
  } else {
    if (*number > rest.size()) return std::nullopt;
    field.payload = rest.substr(0, *number);
    rest.remove_prefix(*number);
  }
  field.encoded = start.substr(0, start.size() - rest.size());
  return field;
}

}  // namespace

std::optional<std::vector<WireField>> SplitFields(std::string_view message) {
  std::vector<WireField> fields;
  while (!message.empty()) {
    const std::optional<WireField> field = TakeField(message);
    if (!field) return std::nullopt;
    fields.push_back(*field);
  }
  return fields;
}

}  // namespace hotrow
