// Keeps track of which versions of one model are published, which are loaded, and which have failed
// to load. It loads nothing itself. Not thread-safe.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/model/model_options.h"
#include "engine/model_state.h"
#include "lifecycle/backoff.h"
#include "lifecycle/version_policy.h"

namespace hotrow {

class VersionTracker {
 public:
  explicit VersionTracker(ModelOptions options) : options_(std::move(options)) {}

  // A tracker for changed options. If they load the same tables, it keeps what is loaded and what
  // has failed.
  VersionTracker WithOptions(ModelOptions options) const;

  const ModelOptions& options() const { return options_; }
  bool has_folder() const { return has_folder_; }  // False if the checkpoint is one fixed version.
  bool has_default() const;                        // Whether the default version is loaded.

  // Whether the default version is not loaded, but is published and has not failed to load.
  bool default_may_yet_load() const;

  // The first look at the checkpoint. A folder that has no version yet is not an error.
  absl::Status Open();

  // Looks at the folder again, and unloads the versions that have been withdrawn. If the look
  // fails, which is logged, nothing is loaded until it succeeds.
  void Poll();

  // Begins a round of actions, in which each version is tried at most once.
  void BeginRound(TimePoint now);
  std::optional<VersionAction> NextAction() const;

  const VersionFolder& FolderOf(uint64_t number) const { return published_.at(number); }
  void OnLoaded(std::shared_ptr<const ModelVersion> version);

  // Takes every action that is an unload.
  void UnloadUnwanted();

  // `signature` is that of the version's files when the attempt began.
  void OnFailed(uint64_t number, const absl::Status& reason, std::vector<FileStamp> signature,
                TimePoint began, TimePoint now);

  // Lets the versions that did not fit be tried again at once.
  void OnMemoryFreed();

  // Fails if there is no default version, unless the folder is still waiting for its first.
  absl::Status CheckHasDefault() const;

  // Fails if serving this in place of `before` would lose a served version or delta that is still
  // wanted.
  absl::Status CheckCanReplace(const VersionTracker& before) const;

  VersionSet ToServe() const;

 private:
  template <typename T>
  using NewestFirst = std::map<uint64_t, T, std::greater<>>;

  struct Failure {
    absl::Status reason;
    std::vector<FileStamp> signature;
    Backoff backoff;
    bool blocked = true;  // For the rest of this round.
  };

  void SetPublished(const std::vector<VersionFolder>& folders);
  std::vector<VersionStatus> Statuses() const;

  ModelOptions options_;
  bool has_folder_ = false;
  absl::Status listing_;                  // How the last look at the folder ended.
  NewestFirst<VersionFolder> published_;  // As of the last look that succeeded.
  NewestFirst<std::shared_ptr<const ModelVersion>> loaded_;
  NewestFirst<Failure> failures_;
};

}  // namespace hotrow
