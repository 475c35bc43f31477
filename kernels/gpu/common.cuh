// Helpers that all GPU kernels use to form pointers and to find each thread's work item. They keep
// no state.

#pragma once

#include <cstdint>

#include "kernels/gpu/launch.h"
#include "kernels/gpu/vendor.h"

namespace hotrow::gpu {

template <typename T>
HOTROW_DEVICE T* At(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Calls `work(item, n)`, where this thread is the n-th of the threads assigned to `item`. Does
// nothing if the thread has no item. `block` is relative to the map's first block.
template <typename Item, typename Work>
HOTROW_DEVICE void WithItem(const WarpMap<Item>& map, uint32_t block, Work work) {
  const uint32_t thread = block * kBlockThreads + ThreadIndex();
  const uint32_t warp = thread / map.warp_width;
  if (warp >= map.warps) return;
  const Item item = Load(map.items + Load(map.item_of_warp + warp));
  work(item, thread - item.first_warp * map.warp_width);
}

}  // namespace hotrow::gpu
