// Integer rounding and hashing, and access to bytes of any alignment.

#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace hotrow {

static_assert(std::endian::native == std::endian::little, "files and replies are little-endian");

inline constexpr size_t kCacheLine = 64;

constexpr size_t CeilDiv(size_t value, size_t divisor) { return (value + divisor - 1) / divisor; }
constexpr size_t RoundUp(size_t value, size_t step) { return CeilDiv(value, step) * step; }

// A hash in which each bit of `x` affects all of the result's high bits. MixBits(0) is 0.
constexpr uint64_t MixBits(uint64_t x) {
  x *= 0x9E3779B97F4A7C15;
  return (x ^ x >> 32) * 0xD6E8FEB86659FD93;
}

constexpr uint64_t MultiplyHigh(uint64_t a, uint64_t b) {
  return static_cast<uint64_t>(static_cast<__uint128_t>(a) * b >> 64);
}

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
