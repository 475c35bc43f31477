// Lays out the arrays that a launch reads in one pinned buffer, so that they are uploaded in one
// copy. Not thread-safe.

#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/bits.h"
#include "kernels/gpu/launch.h"

namespace hotrow::gpu {

// An array in the buffer, with its address on the host and its address after the upload.
template <typename T>
struct Array {
  Array From(size_t index) const { return {host + index, device + index}; }

  T* host = nullptr;
  T* device = nullptr;
};

class Arena {
 public:
  // The bytes that Take() uses, which keep the next array aligned for a GPU's widest load.
  template <typename T>
  static constexpr size_t BytesFor(size_t count) {
    return RoundUp(count * sizeof(T), 16);
  }

  // `device` is the address that `host` will be uploaded to.
  Arena(std::byte* host, uintptr_t device) : host_(host), device_(device) {}

  size_t used() const { return used_; }

  template <typename T>
  Array<T> Take(size_t count) {
    const size_t offset = std::exchange(used_, used_ + BytesFor<T>(count));
    return {reinterpret_cast<T*>(host_ + offset), std::bit_cast<T*>(device_ + offset)};
  }

 private:
  std::byte* const host_;
  const uintptr_t device_;
  size_t used_ = 0;
};

// The size of a BlockMap.
template <typename Item>
struct BlockMapSize {
  void Add(size_t threads) {
    ++items;
    blocks += CeilDiv(threads, kBlockThreads);
  }

  size_t bytes() const { return Arena::BytesFor<Item>(items) + Arena::BytesFor<uint32_t>(blocks); }

  size_t items = 0;
  size_t blocks = 0;
};

// Fills in a BlockMap, with the items that `size` counted.
template <typename Item>
class BlockMapBuilder {
 public:
  BlockMapBuilder(Arena& arena, const BlockMapSize<Item>& size)
      : items_(arena.Take<Item>(size.items)), owners_(arena.Take<uint32_t>(size.blocks)) {}

  void Add(Item item, size_t threads) {
    const auto blocks = static_cast<uint32_t>(CeilDiv(threads, kBlockThreads));
    item.first_block = std::exchange(blocks_, blocks_ + blocks);
    std::fill_n(owners_.host + item.first_block, blocks, count_);
    items_.host[count_++] = item;
  }

  BlockMap<Item> map() const { return {items_.device, owners_.device, blocks_}; }

 private:
  const Array<Item> items_;
  const Array<uint32_t> owners_;
  uint32_t count_ = 0;
  uint32_t blocks_ = 0;
};

}  // namespace hotrow::gpu
