// How the cache's kernels find the complete copy of a row.

#pragma once

#include <cstdint>

#include "cache/gpu/launch.h"
#include "kernels/gpu/common.cuh"

namespace hotrow::gpu {

// `row` is entry number `index` of the list that `places` is for.
HOTROW_DEVICE uintptr_t AddressOf(const RowPlaces& places, uint32_t index, uint64_t row,
                                  uint32_t stride) {
  return places.addresses != nullptr ? Load(places.addresses + index) : places.base + row * stride;
}

}  // namespace hotrow::gpu
