// The versions of each model that are being served, and the counts that outlast them. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/stats/report.h"
#include "engine/model/model_version.h"
#include "engine/request/lookup_executor.h"
#include "engine/request/resolve_ids.h"

namespace hotrow {

using Versions = std::vector<std::shared_ptr<const ModelVersion>>;

// All that one model is to serve.
struct VersionSet {
  Versions versions;  // At least one, the newest first.
  uint64_t preferred =
      0;               // The default one's number. 0: the newest that the shards have in common.
  size_t refused = 0;  // Versions that would be among them, but could not be loaded.
};

// Where work on a version goes in: for clients to every shard, and for peers to this one.
using Executors = PerOrigin<std::shared_ptr<LookupExecutor>>;

struct ServedVersion {
  std::shared_ptr<const ModelVersion> version;
  std::vector<IdCounters*> counters;  // Per table.
  Executors executors;
};

// Its counts cover every version that has been served. The rest is of the default one.
struct ModelSnapshot {
  struct Table {
    uint64_t ids;
    uint64_t unknown_ids;
  };

  size_t position;  // In the engine's list.
  VersionSet version_set;
  std::shared_ptr<const ModelVersion> version;
  std::vector<Table> tables;  // In the schema's order.
  std::optional<cache::Report> cache;
};

class ModelRegistry {
 public:
  ModelRegistry(std::vector<std::string> names,
                std::function<Executors(const ModelVersion&)> route);

  size_t size() const { return names_.size(); }

  // An empty name will do if there is one model.
  absl::StatusOr<size_t> FindModel(std::string_view name) const;

  // Replaces a model's versions, at once. Returns true if it had none.
  bool Serve(const VersionSet& version_set, TimePoint now);

  // 0 for the default version.
  absl::StatusOr<std::shared_ptr<ServedVersion>> Choose(size_t model, uint64_t number) const;

  // What a request for the default version may use if a peer lacks version `number`, or null.
  std::shared_ptr<ServedVersion> Before(size_t model, uint64_t number) const;

  // The newest first; none while the model is loading.
  Versions VersionsOf(size_t model) const;

  // Of the models that are loaded.
  std::vector<ModelSnapshot> Snapshot(TimePoint now) const;

 private:
  // Of caches, by table name where they are a table's.
  struct CacheCounts {
    void Add(const ModelVersion& version, const std::optional<cache::Report>& report);

    std::map<std::string, cache::Report::Table> tables;
    uint64_t fetched_rows = 0;
    uint64_t evictions = 0;
  };

  struct Model {
    VersionSet version_set;
    std::vector<std::shared_ptr<ServedVersion>> served;  // Per version.
    std::map<std::string, IdCounters> ids;               // By table name.
    CacheCounts retired;
  };

  ModelSnapshot SnapshotOf(size_t model, TimePoint now) const;

  const std::vector<std::string> names_;
  const std::function<Executors(const ModelVersion&)> route_;

  // Changing a model takes both, in this order. Requests take only the second, which is never held
  // for long.
  mutable std::mutex upkeep_mutex_;
  mutable std::mutex mutex_;
  std::vector<Model> models_;  // Per name.
};

}  // namespace hotrow
