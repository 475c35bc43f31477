// Checksums for state files and settings, and digests that identify weights.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace hotrow {

// Continues a CRC-32, which starts from 0.
uint32_t Crc(uint32_t so_far, std::span<const std::byte> bytes);

inline uint32_t Crc(uint32_t so_far, std::string_view text) {
  return Crc(so_far, std::as_bytes(std::span(text)));
}

// The 64-bit XXH3 hash.
uint64_t Xxh3(std::span<const std::byte> bytes, uint64_t seed = 0);

// The digest of a sequence of digests.
inline uint64_t CombineDigests(std::span<const uint64_t> digests) {
  return Xxh3(std::as_bytes(digests));
}

// In files and messages, a digest is 16 hexadecimal digits.
std::string FormatDigest(uint64_t digest);
std::optional<uint64_t> ParseDigest(std::string_view text);

}  // namespace hotrow
