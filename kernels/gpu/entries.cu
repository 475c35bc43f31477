// The one file that nvcc and hipcc compile.

#include "kernels/gpu/entries.h"

#include "kernels/gpu/permute.cuh"
#include "kernels/gpu/pool.cuh"

namespace hotrow::gpu {

// Two blocks must fit a multiprocessor, or too few loads would be in flight to fill the memory bus.
__global__ void __launch_bounds__(kBlockThreads, 2) PoolKernel(const PoolLaunch launch) {
  Pool(launch);
}

__global__ void __launch_bounds__(kBlockThreads) PermuteKernel(const PermuteLaunch launch) {
  Permute(launch);
}

const void* PoolEntry() { return reinterpret_cast<const void*>(PoolKernel); }
const void* PermuteEntry() { return reinterpret_cast<const void*>(PermuteKernel); }

}  // namespace hotrow::gpu
