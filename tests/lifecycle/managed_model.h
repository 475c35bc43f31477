// Lets a test decide when its engine looks at configs and folders of versions.

#pragma once

#include <array>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "lifecycle/version_manager.h"
#include "tests/support/matchers.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {

inline constexpr std::array kPlacements = {Placement::kResident, Placement::kMapped,
                                           Placement::kCached};

// Table "a", with every element `value`.
inline std::string Filled(float value, uint64_t rows = 10, uint64_t dim = 4) {
  return Safetensors({Matrix("a", dim, std::vector(rows * dim, value))});
}

// A manager for a test's engine, with a count of its loads and a way to make them fail.
class TestManager {
 public:
  explicit TestManager(TestEngine& engine, ShardId shard = {})
      : engine_(engine), shard_(shard), manager_(engine.engine(), shard) {}

  absl::Status Apply(const ModelList& list) { return manager_.Apply(list, context()); }

  void Poll() {
    manager_.Refresh(context());
    manager_.FollowDeltas({});
  }

  VersionManager& manager() { return manager_; }
  ModelSnapshot snapshot(size_t model = 0) const { return engine_.Snapshot(model); }
  size_t loads() const { return loads_; }

  std::vector<uint64_t> numbers(size_t model = 0) const {
    std::vector<uint64_t> numbers;
    for (const auto& version : snapshot(model).version_set.versions)
      numbers.push_back(version->number);
    return numbers;
  }

  LoadContext context() {
    return {[this](ModelPlan plan) {
      ++loads_;
      if (during_load) during_load();
      return LoadModel(std::move(plan), engine_.engine().backends(), {}, shard_, dense_loader);
    }};
  }

  std::function<void()> during_load;  // It may throw.
  const DenseLoader* dense_loader = nullptr;

 private:
  TestEngine& engine_;
  const ShardId shard_;
  VersionManager manager_;
  size_t loads_ = 0;
};

// The same for an engine that has one model, "m", which is in `folder`.
class ManagedModel : public TestManager {
 public:
  ManagedModel(TestEngine& engine, const VersionsDir& folder, ModelOptions options = {},
               ShardId shard = {})
      : TestManager(engine, shard), options_(std::move(options)) {
    options_.name = "m";
    options_.checkpoint = folder.path();
  }

  absl::Status Start() { return Apply({{options_}}); }

 private:
  ModelOptions options_;
};

}  // namespace hotrow::test
