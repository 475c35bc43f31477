// A folder with one keyed table, "a", and shards that serve it.

#pragma once

#include <deque>
#include <map>
#include <vector>

#include "lifecycle/fold.h"
#include "tests/lifecycle/managed_model.h"
#include "tests/support/test_cluster.h"

namespace hotrow::test {

// Keys, each with the value of every element of its row.
using KeyedRows = std::vector<std::pair<int64_t, float>>;

class KeyedFolder : public VersionsDir {
 public:
  static constexpr uint64_t kDim = 4;

  explicit KeyedFolder(const KeyedRows& base) { Publish(1, base); }

  void Publish(uint64_t version, const KeyedRows& base) const {
    VersionsDir::Publish(version, Safetensors(TensorsOf("keys", "a", base)));
  }

  void Add(const KeyedRows& rows, const std::vector<int64_t>& deletes = {}) {
    std::vector<TestTensor> tensors = {{{"a.deletes", "I64", {deletes.size()}}, BytesOf(deletes)}};
    if (!rows.empty())
      std::ranges::copy(TensorsOf("a.ids", "a.rows", rows), std::back_inserter(tensors));
    AddDelta(1, ++last_delta_, tensors);
  }

  uint64_t last_delta() const { return last_delta_; }

  ModelOptions Options(StatedSettings settings = {},
                       std::optional<Precision> precision = {}) const {
    settings.id_map = IdMapping::kKeys;
    settings.pooling = settings.pooling.value_or(Pooling::kNone);
    TableOptions table{.name = "a", .settings = settings, .id_tensor = "keys"};
    table.precision = precision;
    return {.name = "m", .checkpoint = path(), .tables = {table}};
  }

  void Fold(const ModelOptions& options) const {
    Must(hotrow::Fold({options, true}, {1, path() / "1"}, false));
  }

 private:
  static std::vector<TestTensor> TensorsOf(std::string ids, std::string rows,
                                           const KeyedRows& all) {
    std::vector<int64_t> keys;
    std::vector<float> values;
    for (const auto& [key, value] : all) {
      keys.push_back(key);
      values.insert(values.end(), kDim, value);
    }
    return {{{std::move(ids), "I64", {keys.size()}}, BytesOf(keys)},
            Matrix(std::move(rows), kDim, values)};
  }

  uint64_t last_delta_ = 0;
};

// The shards share their devices, so only one request at a time may be sent to several.
class KeyedShards {
 public:
  KeyedShards(const Backends& devices, uint32_t count, const KeyedFolder& folder,
              const ModelOptions& options)
      : cluster_(std::vector<TestCluster::Shard>(count, {devices, {.tensors = {}}})) {
    for (uint32_t i = 0; i < count; ++i)
      Must(models_.emplace_back(cluster_[i], folder, options, ShardId{i, count}).Start());
  }

  TestEngine& operator[](size_t shard) { return cluster_[shard]; }
  ManagedModel& model(size_t shard = 0) { return models_[shard]; }
  std::shared_ptr<const ModelVersion> version(size_t shard = 0) {
    return models_[shard].snapshot().version;
  }

  void Poll() {
    for (ManagedModel& model : models_) model.Poll();
  }

 private:
  TestCluster cluster_;
  std::deque<ManagedModel> models_;
};

}  // namespace hotrow::test
