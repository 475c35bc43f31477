// Keeps track of which versions of one model are published, which are loaded, and which have failed
// to load. It loads nothing itself. Not thread-safe.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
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

  // For a server that is starting. Other replicas may be serving a version that has deltas, so if
  // one is not whole here, the model waits for it instead of serving an older one.
  void WaitForIncompleteVersions() { waits_for_incomplete_ = true; }

  // Looks at the folder again, and unloads the versions that have been withdrawn. If the look
  // fails, which is logged, nothing is loaded until it succeeds.
  void Poll();

  // Finds out whether the loaded versions' files have changed, which may mean reading them, and
  // whether the default version is keeping up with its log.
  void CheckLoaded(TimePoint now, const std::stop_token& stop);

  // Begins a round of actions, in which each version is tried at most once.
  void BeginRound(TimePoint now);
  std::optional<VersionAction> NextAction() const;

  // One try at loading a version.
  struct Attempt {
    std::shared_ptr<DeltaLog> log;
    std::optional<uint64_t> newer_than;  // Set if the only aim is to move to a newer snapshot.
    std::vector<FileStamp> signature;
    TimePoint began;
    bool is_costly = true;  // If not, a failure is tried again at every poll.
  };
  Attempt BeginAttempt(uint64_t number, TimePoint now) const;

  // Fails, and changes nothing, if the version lacks deltas that its old copy has and should keep.
  absl::Status OnLoaded(std::shared_ptr<const ModelVersion> version);
  void OnFailed(Attempt attempt, absl::Status reason, TimePoint now);

  // Takes every action that is an unload.
  void UnloadUnwanted();

  // Lets the versions that did not fit be tried again at once.
  void OnMemoryFreed();

  // Fails if there is no default version, unless the model is waiting for one.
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
    Attempt attempt;
    Backoff backoff;
    bool had_deltas = false;
    bool blocked = true;  // For the rest of this round.
  };

  // The default version's last delta, and since when it has been unable to get further.
  struct Stall {
    uint64_t version;
    uint64_t delta;
    TimePoint since;
  };

  void SetPublished(const std::vector<VersionFolder>& folders);
  std::vector<VersionStatus> Statuses() const;
  std::vector<FileStamp> SignatureOf(uint64_t number) const;
  const ModelVersion* DefaultVersion() const;

  // The failure of the version that a starting server waits for, if there is one.
  const Failure* Awaited() const;

  ModelOptions options_;
  bool has_folder_ = false;
  absl::Status listing_;                              // How the last look at the folder ended.
  NewestFirst<std::shared_ptr<DeltaLog>> published_;  // As of the last look that succeeded.
  NewestFirst<std::shared_ptr<const ModelVersion>> loaded_;
  NewestFirst<Failure> failures_;
  bool waits_for_incomplete_ = false;
  std::optional<Stall> stall_;
  bool is_lagging_ = false;  // The stall has lasted for versions.max_lag.
  size_t replaced_ = 0;
};

}  // namespace hotrow
