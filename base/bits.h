// Integer rounding, and access to bytes of any alignment.

#pragma once

#include <bit>
#include <cstddef>
#include <cstring>

namespace hotrow {

static_assert(std::endian::native == std::endian::little, "files and replies are little-endian");

inline constexpr size_t kCacheLine = 64;

constexpr size_t CeilDiv(size_t value, size_t divisor) { return (value + divisor - 1) / divisor; }
constexpr size_t RoundUp(size_t value, size_t step) { return CeilDiv(value, step) * step; }

template <typename T>
T LoadUnaligned(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void StoreUnaligned(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace hotrow
