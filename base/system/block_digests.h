// Remembers what each block of a file held when it was first read. Thread-safe.
//
// A file's digest is the sum, modulo 2^64, of the XXH3 of each of its blocks, seeded with the
// block's number. So threads can digest a file in any order, as they read it for another purpose.
// Each block also keeps 31 bits of its hash, against which a later read of it can be checked.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

#include "base/units.h"

namespace hotrow {

class BlockDigests {
 public:
  // This is part of the format of manifests and deltas.
  static constexpr size_t kBlockBytes = 16 * kKiB;

  explicit BlockDigests(uint64_t file_bytes);

  uint64_t blocks() const { return blocks_; }
  bool Has(uint64_t block) const { return CheckOf(block).load(std::memory_order_relaxed) != 0; }

  // In these two, `bytes` are whole blocks, of which only the file's last may be short.

  // Records the blocks that have not been recorded yet.
  void Add(uint64_t first_block, std::span<const std::byte> bytes);

  // Whether every block has been recorded, and with these bytes.
  bool Match(uint64_t first_block, std::span<const std::byte> bytes) const;

  // The file's digest, once every block has been recorded.
  uint64_t sum() const { return sum_; }

 private:
  std::atomic_ref<uint32_t> CheckOf(uint64_t block) const {
    return std::atomic_ref(checks_[block]);
  }

  const uint64_t blocks_;
  const std::unique_ptr<uint32_t[], decltype(&std::free)> checks_;  // 0 until it is recorded.
  std::atomic<uint64_t> sum_ = 0;
};

}  // namespace hotrow
