// The emulator as a plug-in, for `--device emulator32` and `emulator64`.

#include "backends/gpu/runtime.h"
#include "tests/emulator/emulated_gpu.h"

namespace hotrow::gpu {

absl::StatusOr<std::unique_ptr<Runtime>> OpenRuntime(const RuntimeRequest& request) {
  return std::make_unique<emulator::EmulatedGpu>(
      emulator::GpuOptions{.warp_width = request.emulated_warp_width,
                           .seed = 1 + static_cast<uint64_t>(request.ordinal)});
}

}  // namespace hotrow::gpu
