// Makes an engine serve what each model's checkpoint or folder holds now. For one thread at a time.
//
// A new version is planned, sized, loaded, brought up to date with its deltas and warmed before any
// request can see it. Whatever goes wrong with it, the versions that are being served stay.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "engine/model/model_plan.h"

namespace hotrow {

class VersionManager {
 public:
  // LoadModel(), with whatever options and progress display suit.
  using Loader = std::function<absl::StatusOr<std::shared_ptr<const ModelVersion>>(ModelPlan)>;

  // `models` are the engine's, in its order. The engine must outlive every call.
  VersionManager(std::span<const ModelOptions> models, Engine& engine, ShardId shard);

  // Fails if a model has nothing that can be served.
  absl::Status Start(const Loader& load, const std::stop_token& stop);

  // After Start(). What fails is logged once, and tried again when its files change, or at each
  // call if it was the system that failed.
  void Refresh(const Loader& load, const std::stop_token& stop);

 private:
  struct Refusal {
    std::vector<FileStamp> signature;
    absl::Status reason;
  };

  struct Model {
    ModelOptions options;
    bool in_folder = false;
    bool serving = false;
    std::map<uint64_t, std::shared_ptr<const ModelVersion>, std::greater<>> loaded;
    std::map<uint64_t, Refusal, std::greater<>> refusals;
    absl::Status listing;               // Of the last look at its folder.
    std::vector<VersionFolder> listed;  // By the last one that succeeded.
  };

  void Relist(Model& model);

  // Loads what is missing of the default and the `keep` newest, and serves each as soon as it can
  // be.
  void CatchUp(Model& model, size_t keep, const Loader& load, const std::stop_token& stop);
  void TryToLoad(Model& model, const VersionFolder& folder, const Loader& load,
                 const std::stop_token& stop);
  absl::StatusOr<std::shared_ptr<const ModelVersion>> Prepare(const Model& model,
                                                              const VersionFolder& folder,
                                                              const Loader& load,
                                                              const std::stop_token& stop);

  // Serves the loaded versions that are wanted, and retires the others.
  void Settle(Model& model);

  void FreeRetired();
  std::vector<MemoryUse> MemoryInUse() const;

  Engine& engine_;
  const ShardId shard_;
  std::vector<Model> models_;
  Versions retired_;  // Held until no request has them, so that none has to free one.
};

}  // namespace hotrow
