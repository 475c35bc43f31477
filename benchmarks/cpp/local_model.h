// One model behind an engine in this process. A lookup goes through the same door as the server's,
// so it pays for validation and batching.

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
                                                          Backend& backend,
                                                          const EngineOptions& engine = {});

  // For every input, in order. Thread-safe.
  absl::StatusOr<Reply> Lookup(std::span<const uint32_t> lengths, std::span<const int64_t> ids,
                               OutputType type = OutputType::kFloat32);

  const ModelVersion& version() const { return *version_; }

  // Some table must be cached.
  cache::Report CacheReport() const {
    return *engine_.registry().All()[0]->Snapshot(SystemClock().Now()).cache;
  }

 private:
  LocalModel(std::shared_ptr<const ModelVersion> version, Backend& backend,
             const EngineOptions& engine);

  const std::shared_ptr<const ModelVersion> version_;

  Observer observer_;
  Engine engine_;
};

}  // namespace hotrow::loadtest
