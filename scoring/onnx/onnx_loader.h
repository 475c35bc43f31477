// Loads dense halves into ONNX Runtime, which is a library that the program opens as it starts.

#pragma once

#include <filesystem>
#include <memory>

#include "backends/backend.h"
#include "engine/model/dense_half.h"

namespace hotrow {

// Graphs run on `device` if the runtime can use it, and otherwise on the CPU. The runtime is looked
// for in `folder`, and then in the system's folders. Without one, the loader's dense halves say why
// they cannot score. The device must outlive the loader and all that it loads.
std::unique_ptr<DenseLoader> NewOnnxLoader(const std::filesystem::path& folder, Backend& device);

}  // namespace hotrow
