// The kernels as a vendor's runtime names them, for launching from code that no vendor compiler
// sees.

#pragma once

#include "backends/gpu/kernel.h"

namespace hotrow::gpu {

const void* EntryOf(Kernel kernel);

}  // namespace hotrow::gpu
