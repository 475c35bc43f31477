// Gives the kernels' entry points to code that nvcc and hipcc do not compile. Thread-safe.

#pragma once

#include "backends/gpu/kernel.h"

namespace hotrow::gpu {

// Returns the pointer that cudaLaunchKernel or hipLaunchKernel takes for the kernel.
const void* EntryOf(Kernel kernel);

}  // namespace hotrow::gpu
