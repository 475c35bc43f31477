// A place for ONNX Runtime to run graphs, which it calls an execution provider. Immutable.

#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "backends/accelerator.h"
#include "scoring/onnx/library.h"

namespace hotrow::ort {

struct Provider {
  static absl::StatusOr<std::shared_ptr<const Provider>> ForCpu(const Library& library);

  // Fails if the runtime has no provider for this kind of GPU, or cannot load that one's libraries.
  static absl::StatusOr<std::shared_ptr<const Provider>> ForGpu(const Library& library,
                                                                Accelerator& gpu);

  const Library* library = nullptr;
  std::string name = "CPU";
  Handle<OrtSessionOptions> options;

  Accelerator* accelerator = nullptr;   // Null if graphs need their rows in host memory.
  Handle<OrtMemoryInfo> device_memory;  // Null unless they run on a real GPU.

  size_t fixed_samples = 0;  // As in DenseHalf.
};

}  // namespace hotrow::ort
