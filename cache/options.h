// A model's `cache` settings. Plain values.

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

// How the CPU backend reads rows that miss. kAuto uses io_uring if the system allows it, and
// otherwise pread.
enum class Reader : uint8_t { kAuto, kIoUring, kPread };
constexpr auto NamesOf(Reader) { return std::array{"auto", "io_uring", "pread"}; }

// The cache's capacity for rows. Its metadata takes memory in addition to this.
struct Size {
  bool operator==(const Size&) const = default;

  size_t bytes = 0;
  double share = 0.1;  // A fraction of the cached tables' rows. It is used if `bytes` is 0.
};

struct Options {
  bool operator==(const Options&) const = default;

  Size size;
  Policy policy = Policy::kTinyLfu;

  // Where the list of hot rows is saved. If it is empty, the cache always starts cold.
  std::filesystem::path state_file;

  Duration save_interval = std::chrono::minutes(5);

  // Only the CPU backend uses these.
  Reader reader = Reader::kAuto;
  bool direct_io = false;  // Whether reads bypass the page cache.
};

}  // namespace hotrow::cache
