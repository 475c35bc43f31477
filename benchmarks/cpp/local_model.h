// A LocalModel serves one model from an Engine in this process, for benchmarks. Its lookups enter
// the engine as the server's do, so their time includes validation and batching. Lookup() is
// thread-safe.

#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "engine/engine.h"

namespace hotrow::loadtest {

class LocalModel {
 public:
  // `backend` must outlive the model.
  static absl::StatusOr<std::unique_ptr<LocalModel>> Load(const ModelOptions& options,
                                                          Backend& backend);

  // Looks up a batch that has bags for every input of the model, in order.
  absl::StatusOr<Reply> Lookup(std::span<const uint32_t> lengths, std::span<const int64_t> ids,
                               std::span<const float> weights = {},
                               OutputType type = OutputType::kFloat32);

  const ModelVersion& version() const { return *version_; }

  // At least one table must be cached.
  cache::Report CacheReport() const {
    return *engine_.registry().All()[0]->Snapshot(SystemClock().Now()).cache;
  }

 private:
  LocalModel(std::shared_ptr<const ModelVersion> version, Backend& backend);

  const std::shared_ptr<const ModelVersion> version_;

  Observer observer_;
  Engine engine_;
};

}  // namespace hotrow::loadtest
