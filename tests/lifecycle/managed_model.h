// A model in a folder of versions, which a test makes its engine look at.

#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "lifecycle/deltas.h"
#include "lifecycle/version_manager.h"
#include "tests/support/matchers.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {

// Table "a", with every element `value`.
inline std::string Filled(float value, uint64_t rows = 10, uint64_t dim = 4) {
  return Safetensors({Matrix("a", dim, std::vector(rows * dim, value))});
}

class ManagedModel {
 public:
  // The engine has one model, "m", which is still loading.
  ManagedModel(TestEngine& engine, const VersionsDir& folder, ModelOptions options = {},
               ShardId shard = {})
      : engine_(engine.engine()),
        shard_(shard),
        options_(Named(std::move(options), folder)),
        manager_({&options_, 1}, engine_, shard) {}

  absl::Status Start() { return manager_.Start(loader(), {}); }

  void Poll() {
    manager_.Refresh(loader(), {});
    for (const auto& version : engine_.registry().VersionsOf(0))
      ApplyDeltas(*version, options_.versions.overlay_size, &engine_, {});
  }

  ModelSnapshot snapshot() const { return engine_.Snapshot().at(0); }
  size_t loads() const { return loads_; }

  std::vector<uint64_t> numbers() const {
    std::vector<uint64_t> numbers;
    for (const auto& version : engine_.registry().VersionsOf(0)) numbers.push_back(version->number);
    return numbers;
  }

  std::function<void()> during_load;

 private:
  static ModelOptions Named(ModelOptions options, const VersionsDir& folder) {
    options.name = "m";
    options.checkpoint = folder.path();
    return options;
  }

  VersionManager::Loader loader() {
    return [this](ModelPlan plan) {
      ++loads_;
      if (during_load) during_load();
      return LoadModel(std::move(plan), engine_.backends(), {}, shard_);
    };
  }

  Engine& engine_;
  const ShardId shard_;
  const ModelOptions options_;
  VersionManager manager_;
  size_t loads_ = 0;
};

}  // namespace hotrow::test
