// Checksums, for state files and fingerprints.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace hotrow {

// Continues a CRC-32, which starts from 0.
uint32_t Crc(uint32_t so_far, std::span<const std::byte> bytes);

inline uint32_t Crc(uint32_t so_far, std::string_view text) {
  return Crc(so_far, std::as_bytes(std::span(text)));
}

}  // namespace hotrow
