// The product's kernels, built by the host compiler.

#pragma once

#include <functional>

#include "backends/gpu/runtime.h"

namespace hotrow::emulator {

// What each thread of the kernel runs, with a copy of its argument.
std::function<void()> Bind(gpu::Kernel kernel, const void* argument);

}  // namespace hotrow::emulator
