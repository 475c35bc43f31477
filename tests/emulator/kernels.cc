#include "tests/emulator/kernels.h"

#include "tests/emulator/simt.h"

// After simt.h.
#include "kernels/gpu/permute.cuh"
#include "kernels/gpu/pool.cuh"

namespace hotrow::emulator {

std::function<void()> Bind(gpu::Kernel kernel, const void* argument) {
  if (kernel == gpu::Kernel::kPool) {
    return std::bind_front(gpu::Pool, *static_cast<const gpu::PoolLaunch*>(argument));
  }
  return std::bind_front(gpu::Permute, *static_cast<const gpu::PermuteLaunch*>(argument));
}

}  // namespace hotrow::emulator
