// Everything that the engine has for one model: its versions, its queues, its memory budgets and
// its counters. The registry and the model's requests share ownership of it, so a model can be
// removed while requests are running. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/threads/mutex.h"
#include "cache/stats/report.h"
#include "engine/batching/batcher.h"
#include "engine/model/model_version.h"
#include "engine/request/lookup_executor.h"
#include "engine/request/observer.h"
#include "engine/request/resolve_ids.h"

namespace hotrow {

using Versions = std::vector<std::shared_ptr<const ModelVersion>>;

// The versions of a model that are to be served.
struct VersionSet {
  // Every version, including those of `previous`, once each. Those of `versions` come first.
  Versions All() const;

  // Those of `versions` that may answer a request for version `number`, the best first. A `number`
  // of 0 asks for the default version.
  Versions Candidates(uint64_t number) const;

  Versions versions;       // The newest first. If there are any, they include the default one.
  VersionOptions options;  // Those that chose the versions.

  // What the model's earlier configs serve, the latest first. A shard uses these only for requests
  // that involve a peer which does not have the current config yet.
  std::vector<VersionSet> previous;

  size_t refused = 0;      // How many wanted versions failed to load.
  size_t newer = 0;        // How many published versions are newer than all of these.
  size_t replaced = 0;     // How often a version has been loaded again with other contents.
  bool is_behind = false;  // The model cannot reach its folder's state, so the server is not ready.
  absl::Status why_empty;  // What requests fail with if there is no version.
};

// The executor that runs a request of each origin. A client's request goes to all of the shards
// that it needs, and a peer's only to this one's devices.
using Executors = PerOrigin<std::shared_ptr<LookupExecutor>>;

// A version, with what a request needs in order to run on it.
struct ServedVersion {
  std::shared_ptr<const ModelVersion> version;
  std::vector<IdCounters*> counters;  // One for each table.
  Executors executors;
};

using ServedVersions = std::vector<std::shared_ptr<ServedVersion>>;

// A model at one moment, for metrics. The counts add up every version that has been served, and the
// tables are those of the default version.
struct ModelSnapshot {
  struct Table {
    uint64_t ids;
    uint64_t unknown_ids;
  };

  VersionSet version_set;
  std::shared_ptr<const ModelVersion> version;  // The default one, or null if there is none.
  std::vector<Table> tables;                    // In the schema's order.
  std::optional<cache::Report> cache;           // Unset if no table is cached.
};

class ModelState {
 public:
  // Requests are told that the model is still loading until the first Serve().
  ModelState(std::string name, std::unique_ptr<ModelObserver> observer,
             const PerOrigin<std::shared_ptr<MemoryPool>>& pools, size_t devices);

  const std::string& name() const { return name_; }
  ModelObserver& observer() const { return *observer_; }
  MemoryBudget& budget(Origin origin) const { return *budgets_.of(origin); }
  Batcher::ModelQueue& queue(size_t device) { return queues_[device]; }

  // Replaces the versions in one step. `executors_for` is called for each that is new.
  void Serve(VersionSet versions, absl::FunctionRef<Executors(const ModelVersion&)> executors_for,
             TimePoint now);

  // The version for a client's request. A `number` of 0 asks for the default version, or
  // if that lacks the `id`, for the newest that has it. An `id` of 0 accepts any.
  absl::StatusOr<std::shared_ptr<ServedVersion>> Choose(uint64_t number, uint64_t id = 0) const;

  // The same for a peer's request, except that a version of a previous config is chosen if it is
  // the one that has the peer's fingerprint.
  absl::StatusOr<std::shared_ptr<ServedVersion>> ChooseForPeer(uint64_t number,
                                                               const Fingerprint& fingerprint);

  // The versions to try, in order, for a client's request that a peer has refused on `refused`.
  // Each config's best comes before any config's second best, so a reload never leads to an older
  // version.
  ServedVersions FallbacksFor(uint64_t number, uint64_t id, const ServedVersion& refused);

  // Whether any request has needed a previous config since the last call.
  bool TakePreviousUse();

  bool is_ready() const;  // False while it loads for the first time, or is behind.
  VersionSet version_set() const;
  ModelSnapshot Snapshot(TimePoint now) const;

 private:
  // Cache counts that are added up over versions, whose tables are matched by name.
  struct CacheCounts {
    void Add(const ModelVersion& version, const std::optional<cache::Report>& report);

    std::map<std::string, cache::Report::Table> tables;
    uint64_t fetched_rows = 0;
    uint64_t evictions = 0;
  };

  absl::StatusOr<std::shared_ptr<ServedVersion>> ChooseLocked(uint64_t number) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string name_;
  const std::unique_ptr<ModelObserver> observer_;
  PerOrigin<std::shared_ptr<MemoryBudget>> budgets_;
  std::deque<Batcher::ModelQueue> queues_;

  // Serve() and Snapshot() hold this throughout, so that no version is counted twice or missed.
  // Requests never take it.
  mutable Mutex counts_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  std::map<std::string, IdCounters> id_counters_ ABSL_GUARDED_BY(counts_mutex_);  // By table name.
  CacheCounts retired_counts_ ABSL_GUARDED_BY(counts_mutex_);

  // Every request takes this, so it is never held for long.
  mutable Mutex mutex_;
  bool loading_ ABSL_GUARDED_BY(mutex_) = true;
  VersionSet version_set_ ABSL_GUARDED_BY(mutex_);
  ServedVersions served_ ABSL_GUARDED_BY(mutex_);  // In the order of VersionSet::All().
  bool previous_used_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hotrow
