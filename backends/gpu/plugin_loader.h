// Loads a GPU's Runtime from a plug-in, so that the program can also run on machines that have no
// GPU driver. It keeps no state.

#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "backends/gpu/runtime.h"

namespace hotrow::gpu {

// Returns NOT_FOUND if the plug-in, a library that it needs, the driver or the GPU is absent.
absl::StatusOr<std::unique_ptr<Runtime>> LoadRuntime(const std::filesystem::path& plugin,
                                                     const RuntimeRequest& request);

}  // namespace hotrow::gpu
