// The kernels that a GPU runs, in the order in which a batch needs them.

#pragma once

#include <cstdint>

namespace hotrow::gpu {

enum class Kernel : uint8_t {
  kProbe,    // Takes a CacheLaunch.
  kFill,     // Takes the same one.
  kPool,     // Takes a PoolLaunch.
  kPermute,  // Takes a PermuteLaunch.
};

}  // namespace hotrow::gpu
