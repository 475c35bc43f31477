// Makes an engine serve the models that the config lists, and the versions that their folders hold.
//
// How a version is swapped. Refresh() lists each model's folder (version_tracker.h), and asks the
// policy (version_policy.h) what to load or unload. A new version is loaded beside the old ones,
// brought up to date with its deltas and warmed (version_loader.h). Only then does Engine::Serve()
// replace the model's set of versions, in one step. A request takes a reference to its version when
// it arrives, so requests that have begun finish on the old one, which a later Refresh() frees.
//
// How a config is swapped. Apply() loads every added or changed model in the same way, but where no
// request can see it. If all of them load, it swaps them in and removes the models that have gone.
// If any fails, it changes nothing.
//
// Threads. One thread at a time calls Apply() and Refresh(): the main thread at the start, and then
// the models thread of background_tasks.h. That thread does all loading and freeing of versions.
// Another may call FollowDeltas() at any time. Threads that serve requests never call this class or
// wait for it.
//
// Invariants.
//  - No request sees a version that is partly loaded, or rows from two versions.
//  - A model that has a version to serve keeps one until the config removes the model, whatever
//  goes
//    wrong with its folder or with a load.
//  - A change of settings takes away no version and no delta that is being served and still wanted.
//  - A shard keeps a changed model under its old settings too, until its peers have the new ones.

#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "base/threads/mutex.h"
#include "engine/engine.h"
#include "lifecycle/version_loader.h"
#include "lifecycle/version_tracker.h"

namespace hotrow {

// The models of a config.
struct ModelList {
  std::vector<ModelOptions> models;
  std::string default_model;  // The name of one of them, or empty.
};

class VersionManager {
 public:
  // The engine must outlive every call.
  VersionManager(Engine& engine, ShardId shard) : engine_(engine), loader_(engine, shard) {}

  // Makes the engine serve exactly these models, or fails and changes nothing. A model whose folder
  // has no version yet is accepted, and Refresh() looks for one.
  absl::Status Apply(const ModelList& list, const LoadContext& context)
      ABSL_LOCKS_EXCLUDED(deltas_mutex_);

  // Whether Apply() would have to load this model afresh.
  bool NeedsLoading(const ModelOptions& options) const;

  // Follows the models' folders. A version that fails to load is logged once. It is tried again
  // when its files change, or after a back-off if it was the system that failed.
  void Refresh(const LoadContext& context);

  // Applies any new deltas to the versions that are being served.
  void FollowDeltas(const std::stop_token& stop) ABSL_LOCKS_EXCLUDED(deltas_mutex_);

 private:
  struct Model {
    std::shared_ptr<ModelState> state;
    VersionTracker tracker;
    Versions superseded;         // As in VersionSet.
    TimePoint superseded_until;  // They are dropped at this time, unless they are needed before it.
  };

  const Model* Find(std::string_view name) const;

  // The two halves of Apply(). `changed` points to those of `models` that are new or have new
  // options.
  absl::Status Stage(const std::vector<Model*>& changed, const LoadContext& context);
  absl::Status Commit(std::vector<Model>& models, const std::vector<Model*>& changed,
                      const std::string& default_model, const std::stop_token& stop)
      ABSL_LOCKS_EXCLUDED(deltas_mutex_);

  // Takes the policy's next action. Returns false if there is none, or if a stop has been
  // requested.
  bool Step(Model& model, const LoadContext& context);

  // Gives the engine the model's loaded versions.
  void Publish(const Model& model);

  // Sets `model.superseded` to the versions of `before` that a peer might still ask for.
  void KeepForPeers(Model& model, const Model& before) const;
  void DropSupersededIfUnneeded(Model& model, const std::stop_token& stop);

  void FreeUnused();

  Engine& engine_;
  VersionLoader loader_;
  std::vector<Model> models_;

  // Held while deltas are applied to versions that are being served. Commit() takes it so that no
  // old version gets a delta between the new one's catching up and the swap.
  Mutex deltas_mutex_;
};

}  // namespace hotrow
