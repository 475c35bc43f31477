// Identifies the GPU kernels, in the order in which a batch launches them.

#pragma once

#include <cstdint>

namespace hotrow::gpu {

enum class Kernel : uint8_t {
  kProbe,    // Takes a CacheLaunch.
  kFill,     // Takes the same CacheLaunch.
  kPool,     // Takes a PoolLaunch.
  kPermute,  // Takes a PermuteLaunch.
};

}  // namespace hotrow::gpu
