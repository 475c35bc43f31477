// The real GPU kernels, compiled for the host so that the emulator can run them. Thread-safe.

#pragma once

#include <functional>

#include "backends/gpu/runtime.h"

namespace hotrow::emulator {

// Returns the function that each thread of the kernel runs. It holds a copy of the argument.
std::function<void()> Bind(gpu::Kernel kernel, const void* argument);

}  // namespace hotrow::emulator
