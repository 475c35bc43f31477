// A dense half's graph, loaded into a runtime. Thread-safe.

#pragma once

#include <span>
#include <stop_token>
#include <utility>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "base/text.h"
#include "engine/request/memory_budget.h"
#include "tables/dense/tensor.h"

namespace hotrow {

struct RunLimits {
  std::stop_token stop;  // Ends the run at its next operator, and it then fails.
  MemoryBudget& budget;  // For the tensors that the graph makes in host memory.
};

class Scorer {
 public:
  // The tensors are in host memory, and are valid only during the call.
  using TakeOutputs = absl::FunctionRef<absl::Status(std::span<const DenseTensor>)>;

  virtual ~Scorer() = default;

  // Runs the graph on the calling thread. Inputs and outputs are in the order of its signature.
  // Inputs may be on a device only if DenseHalf::accelerator is set. It fails with INVALID_ARGUMENT
  // if the graph does.
  virtual absl::Status Run(std::span<const DenseTensor> inputs, const RunLimits& limits,
                           TakeOutputs take) const = 0;
};

// Fails with INTERNAL unless each output has a row for each sample, as a batchable graph's must.
inline absl::Status CheckRowPerSample(std::span<const DenseTensor> outputs, size_t samples) {
  for (const DenseTensor& output : outputs) {
    if (!output.shape.empty() && std::cmp_equal(output.shape[0], samples)) continue;
    return Internal("its samples are said to be independent, but output {} is {} for {}",
                    Quote(output.name), FormatType(output.type, output.shape),
                    Plural(samples, "sample"));
  }
  return absl::OkStatus();
}

}  // namespace hotrow
