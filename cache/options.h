// A model's `cache` settings.

#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>

#include "base/units.h"

namespace hotrow::cache {

enum class Policy : uint8_t { kLru, kTinyLfu };
constexpr auto NamesOf(Policy) { return std::array{"lru", "tinylfu"}; }

// How a CPU reads its misses. kAuto is io_uring where the system allows it.
enum class Reader : uint8_t { kAuto, kIoUring, kPread };
constexpr auto NamesOf(Reader) { return std::array{"auto", "io_uring", "pread"}; }

// The room for rows, not counting what is kept about them.
struct Size {
  bool operator==(const Size&) const = default;

  size_t bytes = 0;
  double share = 0.1;  // Of the cached tables' rows. Used if `bytes` is 0.
};

struct Options {
  bool operator==(const Options&) const = default;

  Size size;
  Policy policy = Policy::kLru;

  std::filesystem::path state_file;  // Empty: every start is cold.
  Duration save_interval = std::chrono::minutes(5);

  // For a CPU.
  Reader reader = Reader::kAuto;
  bool direct_io = false;  // Reads bypass the page cache.
};

}  // namespace hotrow::cache
