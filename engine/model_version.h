// A loaded model. Its answers never change, so a request that pins one sees the same schema and
// rows from start to finish.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "backends/backend.h"

#include "cache/state_file.h"
#include "engine/model_plan.h"
#include "engine/schema.h"

namespace hotrow {

namespace cache {
class Monitor;
}

struct ModelVersion {
  std::string name;
  uint64_t number = 1;
  Schema schema;
  std::unique_ptr<const TableSet> tables;

  // Both are unset if no table is cached.
  std::shared_ptr<cache::Monitor> cache;
  std::optional<cache::StateFile> state_file;
};

// Fails, with the numbers, if the models together need more memory than the backend has.
absl::Status CheckMemory(std::span<const ModelPlan> plans, const Backend& backend);

absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadModel(ModelPlan plan, Backend& backend,
                                                              const LoadOptions& options);

}  // namespace hotrow
