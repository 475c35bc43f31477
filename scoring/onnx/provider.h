// Chooses where ONNX Runtime runs graphs. Immutable.

#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "backends/accelerator.h"
#include "scoring/onnx/library.h"

namespace hotrow::ort {

struct Provider {
  // Takes the runtime's provider for this GPU if it has one that starts, and otherwise the CPU's.
  // `gpu` may be null.
  static absl::StatusOr<Provider> Choose(const Library& library, Accelerator* gpu);

  const Library* library = nullptr;
  std::string name = "CPU";
  Handle<OrtSessionOptions> options;

  Accelerator* accelerator = nullptr;   // Null if graphs need their rows in host memory.
  Handle<OrtMemoryInfo> device_memory;  // Null unless they run on a real GPU.

  absl::Status why_not_gpu;  // Set if there is a GPU, and graphs do not run on it.
};

}  // namespace hotrow::ort
