// A model's dense half: the ONNX graph that turns its rows into scores. The engine checks requests
// against it, and looks up its rows. Running it is left to scoring/.

#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "engine/model/dense_signature.h"
#include "engine/model/model_options.h"
#include "tables/formats/checkpoint.h"
#include "tables/updates/version_folder.h"

namespace hotrow {

// A dense half that has been read, and fits its tables.
struct DensePlan {
  const std::string& path() const { return graph.files[0]->path(); }

  OnnxGraph graph;
  DenseSignature signature;
};

// Returns the path of the model's graph, or an empty one if it has none. Where no file is named,
// that of a version's default file is returned even if it does not exist.
std::filesystem::path DensePathOf(const ModelOptions& options, const VersionFolder& version,
                                  const Checkpoint& checkpoint);

// Returns null if the model has no dense half.
absl::StatusOr<std::shared_ptr<const DensePlan>> PlanDense(const ModelOptions& options,
                                                           const VersionFolder& version,
                                                           const Checkpoint& checkpoint,
                                                           const Schema& schema);

// An estimate of the memory that a loaded graph of this size takes, where `first` is the process's
// first device. A runtime keeps about one copy of the weights, wherever it runs.
inline MemoryUse MemoryOfGraph(size_t bytes, Backend& first) {
  return {.host = bytes, .device = first.accelerator() != nullptr ? bytes : 0};
}

class Scorer;

// A dense half as a loaded version has it. Immutable.
struct DenseHalf {
  DenseSignature signature;
  size_t bytes = 0;  // The size of the graph, with its weights.

  // An error if this process cannot score. It says why.
  absl::StatusOr<std::shared_ptr<const Scorer>> scorer;

  // If set, lookups leave their rows in this GPU's memory, where the scorer reads them.
  Accelerator* accelerator = nullptr;

  // If it is not 0, every run must have exactly this many samples, so smaller ones are padded.
  size_t fixed_samples = 0;
};

class DenseLoader {
 public:
  virtual ~DenseLoader() = default;

  // Makes a graph ready to run, and warms it. It fails for a graph that cannot run, but not for
  // want of a runtime. It starts no thread. Thread-safe.
  virtual absl::StatusOr<DenseHalf> Load(const DensePlan& plan, std::stop_token stop) const = 0;
};

}  // namespace hotrow
