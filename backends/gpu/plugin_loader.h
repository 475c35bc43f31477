// Loads a GPU's runtime from a plug-in, so that the program itself runs where there is no driver.

#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "backends/gpu/runtime.h"

namespace hotrow::gpu {

// NOT_FOUND if the plug-in, a library that it needs, the driver or the GPU is absent.
absl::StatusOr<std::unique_ptr<Runtime>> LoadRuntime(const std::filesystem::path& plugin,
                                                     const RuntimeRequest& request);

}  // namespace hotrow::gpu
