#include "lifecycle/deltas/delta_writer.h"

#include <deque>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/system/exhaustion.h"
#include "lifecycle/deltas/slice_update.h"

namespace hotrow {
namespace {

// Collects a device's updates, and writes as many at once as suits it. Each write costs a GPU
// several calls to its driver.
class DeviceWriter {
 public:
  // `begin` is called before any answer changes.
  DeviceWriter(const DeviceTables& device, Engine* engine, absl::FunctionRef<void()> begin)
      : device_(device), pause_{device, engine}, begin_(begin) {}
  DeviceWriter(const DeviceWriter&) = delete;

  ~DeviceWriter() {
    for (const uint32_t slice : inserting_) device_.keys[slice]->Unassign();
  }

  absl::Status Reserve(const std::map<uint32_t, KeyChanges>& slices) {
    expected_ = slices;
    for (const auto& [slice, changes] : slices) {
      SliceKeys& keys = *device_.keys[slice];
      HOTROW_RETURN_IF_ERROR(keys.Reserve(changes, pause_));
      HOTROW_RETURN_IF_ERROR(device_.tables->Grow(slice, keys.RowsAfter(changes), pause_));
    }
    return absl::OkStatus();
  }

  absl::Status Add(SliceUpdate update) {
    HOTROW_RETURN_IF_ERROR(CheckExpected(update));
    if (!update.erased_keys.empty()) {
      begin_();
      HOTROW_RETURN_IF_ERROR(device_.keys[update.slice]->Erase(update.erased_keys, pause_));
    }
    if (!update.inserted.ids.empty()) inserting_.insert(update.slice);
    for (int64_t& id : update.inserted.ids) id = device_.keys[update.slice]->Assign(id);
    Queue(update.slice, std::move(update.changed), false);
    Queue(update.slice, std::move(update.inserted), true);
    return bytes_ < device_.tables->bytes_per_update() ? absl::OkStatus() : Flush();
  }

  // A new key is inserted only once its row has been written.
  absl::Status Flush() {
    if (updates_.empty()) return absl::OkStatus();
    begin_();
    HOTROW_RETURN_IF_ERROR(device_.tables->Update(updates_, pause_));
    for (const uint32_t slice : inserting_)
      HOTROW_RETURN_IF_ERROR(device_.keys[slice]->Insert(pause_));
    inserting_.clear();
    updates_.clear();
    rows_.clear();
    bytes_ = 0;
    return absl::OkStatus();
  }

 private:
  struct BetweenBatches {
    absl::Status operator()(absl::FunctionRef<absl::Status()> change) const {
      absl::Status status;
      const auto run = [&] { status = CatchExhaustion(change); };
      engine != nullptr ? engine->BetweenBatches(device, run) : run();
      return status;
    }

    const DeviceTables& device;
    Engine* engine;
  };

  // A file that is rewritten after it was measured must not lead to a write past the reserved room.
  absl::Status CheckExpected(const SliceUpdate& update) {
    if (update.inserted.ids.empty() && update.erased_keys.empty()) return absl::OkStatus();
    KeyChanges& left = expected_[update.slice];
    left.erased -= update.erased_keys.size();
    left.freed_rows -= update.freed_rows;
    if (update.inserted.ids.empty()) return absl::OkStatus();
    if (left.erased != 0 || left.freed_rows != 0 || left.inserted < update.inserted.ids.size())
      return DataLoss("its file changed while in use");
    left.inserted -= update.inserted.ids.size();
    return absl::OkStatus();
  }

  void Queue(uint32_t slice, SliceUpdate::Rows rows, bool is_unreachable) {
    if (rows.ids.empty()) return;
    const SliceUpdate::Rows& kept = rows_.emplace_back(std::move(rows));
    updates_.push_back({slice, kept.ids, kept.data, is_unreachable});
    bytes_ += updates_.back().rows.size_bytes() + kept.data.size();
  }

  const DeviceTables& device_;
  const BetweenBatches pause_;
  const absl::FunctionRef<void()> begin_;
  std::map<uint32_t, KeyChanges> expected_;  // What is still to come, by slice.
  std::vector<RowUpdate> updates_;           // They point into `rows_`.
  std::vector<SliceUpdate::Rows> rows_;
  std::set<uint32_t> inserting_;  // The slices whose new keys are in `updates_`.
  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<DeltaCounts> WriteDelta(const ModelVersion& version, const LogEntry& entry,
                                       const DeltaGrowth& growth, Engine* engine,
                                       const std::stop_token& stop) {
  const auto begin = [&] { version.deltas->Begin(entry.position); };
  std::deque<DeviceWriter> writers;
  for (size_t i = 0; i < version.devices.size(); ++i) {
    HOTROW_RETURN_IF_ERROR(
        writers.emplace_back(version.devices[i], engine, begin).Reserve(growth.keys[i]));
  }
  const auto add = [&](SliceUpdate update) {
    DeviceWriter& writer = writers[update.device];
    return writer.Add(std::move(update));
  };
  HOTROW_ASSIGN_OR_RETURN(DeltaCounts counts,
                          ForEachUpdate(version, entry.file, DeltaParts::kIdsAndRows, stop, add));
  for (DeviceWriter& writer : writers) HOTROW_RETURN_IF_ERROR(writer.Flush());
  begin();
  return counts;
}

}  // namespace hotrow
