// The kernels as a vendor's runtime names them, for launching from code that no vendor compiler
// sees.

#pragma once

namespace hotrow::gpu {

const void* PoolEntry();     // Takes a PoolLaunch.
const void* PermuteEntry();  // Takes a PermuteLaunch.

}  // namespace hotrow::gpu
