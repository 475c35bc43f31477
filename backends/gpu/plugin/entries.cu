// The kernels' entry points. This is the only file that nvcc and hipcc compile.

#include "backends/gpu/plugin/entries.h"
#include "cache/gpu/kernels.cuh"
#include "kernels/gpu/permute.cuh"
#include "kernels/gpu/pool.cuh"

namespace hotrow::gpu {

// The launch bounds ask for two blocks per multiprocessor. Without that, ptxas spills the cache
// kernels' registers in order to fit more blocks.
__global__ void __launch_bounds__(kBlockThreads, 2) ProbeKernel(const CacheLaunch launch) {
  Probe(launch);
}

__global__ void __launch_bounds__(kBlockThreads, 2) FillKernel(const CacheLaunch launch) {
  Fill(launch);
}

// Two blocks must fit a multiprocessor, or too few loads would be in flight to fill the memory bus.
__global__ void __launch_bounds__(kBlockThreads, 2) PoolKernel(const PoolLaunch launch) {
  Pool(launch);
}

__global__ void __launch_bounds__(kBlockThreads) PermuteKernel(const PermuteLaunch launch) {
  Permute(launch);
}

const void* EntryOf(Kernel kernel) {
  switch (kernel) {
    case Kernel::kProbe:
      return reinterpret_cast<const void*>(ProbeKernel);
    case Kernel::kFill:
      return reinterpret_cast<const void*>(FillKernel);
    case Kernel::kPool:
      return reinterpret_cast<const void*>(PoolKernel);
    case Kernel::kPermute:
      return reinterpret_cast<const void*>(PermuteKernel);
  }
  return nullptr;
}

}  // namespace hotrow::gpu
