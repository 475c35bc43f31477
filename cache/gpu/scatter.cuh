// The GPU kernel that applies a delta: it overwrites rows of tables, and any cached copies of them.
// No batch may be running on those tables. Its threads are independent of each other.

#pragma once

#include <cstdint>

#include "cache/gpu/launch.h"
#include "cache/gpu/row_places.cuh"
#include "kernels/gpu/common.cuh"

namespace hotrow::gpu {

template <typename Word>
HOTROW_DEVICE void ScatterWord(const ScatterItem& item, uint32_t n) {
  const uint32_t index = n / WordsInRow(item.stride);
  const uint32_t word = n % WordsInRow(item.stride);
  if (index >= item.count) return;
  const auto row = static_cast<uint64_t>(Load(item.rows + index));
  const Word value = Load(At<const Word>(item.values) + n);
  Store(At<Word>(AddressOf(item.places, index, row, item.stride)) + word, value);

  if (item.cache.ways == nullptr) return;
  const cache::KeyLocation location = item.cache.geometry.Locate(item.cache.first_key + row);
  for (uint32_t i = 0; i < item.cache.geometry.ways(); ++i) {
    const uint64_t slot = location.first_slot + i;
    if (cache::Way{Load(item.cache.ways + slot)}.tag() == location.tag)
      Store(At<Word>(item.cache.RowAt(slot)) + word, value);
  }
}

HOTROW_DEVICE void Scatter(const ScatterLaunch& launch) {
  WithItem(launch, [](const ScatterItem& item, uint32_t n) {
    if (item.stride < sizeof(Words<4>)) {
      ScatterWord<uint8_t>(item, n);
    } else {
      ScatterWord<Words<4>>(item, n);
    }
  });
}

}  // namespace hotrow::gpu
