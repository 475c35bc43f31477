#include "base/checksum.h"

#include <xxhash.h>
#include <zlib.h>
#ifdef HOTROW_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

#include <charconv>

#include "fmt/format.h"

namespace hotrow {

uint32_t Crc(uint32_t so_far, std::span<const std::byte> bytes) {
  // zlib takes a null pointer as a request to start again.
  if (bytes.empty()) return so_far;
  return static_cast<uint32_t>(
      crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

uint64_t Xxh3(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string FormatDigest(uint64_t digest) { return fmt::format("{:016x}", digest); }

std::optional<uint64_t> ParseDigest(std::string_view text) {
  uint64_t digest = 0;
  const char* end = std::to_address(text.end());
  if (text.size() != 16 ||
      std::from_chars(std::to_address(text.begin()), end, digest, 16).ptr != end)
    return std::nullopt;
  return digest;
}

}  // namespace hotrow
