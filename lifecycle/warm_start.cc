#include "lifecycle/warm_start.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "base/system/exhaustion.h"
#include "cache/stats/monitor.h"

namespace hotrow {
namespace {

constexpr size_t RowsPerBatch(Traffic traffic) {
  return traffic == Traffic::kServing ? 128 : 65'536;
}

// The sums are thrown away, so bags are long, and the output small.
constexpr uint32_t kRowsPerBag = 256;

absl::Status Touch(const DeviceTables& device, uint32_t table, std::span<const int64_t> rows,
                   Traffic traffic) {
  if (rows.empty()) return absl::OkStatus();
  const TimePoint began = SystemClock().Now();
  std::vector<uint32_t> lengths(rows.size() / kRowsPerBag, kRowsPerBag);
  lengths.push_back(rows.size() % kRowsPerBag);
  const size_t stride = device.slices[table].columns * sizeof(float);
  std::vector<std::byte> sums(lengths.size() * stride);
  const WorkItem item{
      .table = table, .rows = rows, .lengths = lengths, .output = {0, stride, sums.data()}};
  device.cache->RecordWarmUp({&item, 1});
  const BatchResult result = RunAndWait(*device.backend, {device.tables.get(), {&item, 1}});
  // The batch ran on the backend's own threads, so requests now get those for as long.
  if (traffic == Traffic::kServing) std::this_thread::sleep_for(SystemClock().Now() - began);
  return result.statuses.empty() ? absl::OkStatus() : result.statuses[0];
}

absl::Status Replay(const DeviceTables& device, const cache::HotRows& hot, Traffic traffic,
                    const std::stop_token& stop) {
  std::vector<int64_t> rows;
  for (uint64_t rank = cache::kWays; rank-- > 0;) {
    for (uint32_t table = 0; table < hot.size(); ++table) {
      for (auto next = hot[table].begin(); next != hot[table].end();) {
        if (stop.stop_requested()) return Cancelled("warming up was stopped");
        for (rows.clear(); next != hot[table].end() && rows.size() < RowsPerBatch(traffic);
             ++next) {
          if (next->rank() != rank) continue;
          rows.insert(rows.end(), std::max<size_t>(next->frequency(), 1),
                      static_cast<int64_t>(next->row()));
        }
        HOTROW_RETURN_IF_ERROR(Touch(device, table, rows, traffic));
      }
    }
  }
  return absl::OkStatus();
}

size_t CountRows(const cache::HotRows& hot) {
  size_t rows = 0;
  for (const auto& table : hot) rows += table.size();
  return rows;
}

// A hot row with the id that requests use for it.
struct HotId {
  int64_t id;
  cache::HotRow entry;
};

// `map` is a SliceKeys or a remap's IdMap.
std::vector<HotId> IdsOf(std::span<const cache::HotRow> hot, const auto& map) {
  std::vector<HotId> ids;
  if (hot.empty()) return ids;
  absl::flat_hash_map<uint64_t, cache::HotRow> by_row;
  MakeRoom(by_row, hot.size());
  for (const cache::HotRow entry : hot) by_row.emplace(entry.row(), entry);
  map.ForEach([&](int64_t id, int64_t row) {
    if (const auto entry = by_row.find(row); entry != by_row.end())
      ids.push_back({id, entry->second});
  });
  return ids;
}

absl::StatusOr<cache::HotIds> ListHotIds(const DeviceTables& device) {
  cache::HotIds hot;
  HOTROW_ASSIGN_OR_RETURN(hot.rows, device.tables->ListHotRows());
  for (size_t i = 0; i < device.keys.size(); ++i) {
    if (!device.keys[i]) continue;
    std::vector<int64_t>& keys = hot.keys[i];
    for (const auto& [key, entry] : IdsOf(std::exchange(hot.rows[i], {}), *device.keys[i])) {
      hot.rows[i].push_back(entry.WithRow(keys.size()));
      keys.push_back(key);
    }
  }
  return hot;
}

// Keys that the device does not have are dropped.
cache::HotRows RowsOf(cache::HotIds hot, const DeviceTables& device) {
  for (auto& [slice, keys] : hot.keys) {
    device.keys[slice]->map().FindAll(keys);
    for (const cache::HotRow entry : std::exchange(hot.rows[slice], {})) {
      if (const int64_t row = keys[entry.row()]; row != KeyMap::kAbsent)
        hot.rows[slice].push_back(entry.WithRow(row));
    }
  }
  return std::move(hot.rows);
}

absl::Status Restore(std::string_view model, const DeviceTables& device, Traffic traffic,
                     const std::stop_token& stop) {
  const TimePoint start = SystemClock().Now();
  absl::StatusOr<cache::HotIds> saved = device.state_file->Read();
  if (!saved.ok()) {
    Log(absl::IsNotFound(saved.status()) ? LogLevel::kInfo : LogLevel::kWarning,
        "the cache starts cold", {{"model", model}, {"reason", Message(saved.status())}});
    return absl::OkStatus();
  }
  const cache::HotRows hot = RowsOf(*std::move(saved), device);
  Log(LogLevel::kInfo, "warming the cache", {{"model", model}, {"rows", CountRows(hot)}});
  HOTROW_RETURN_IF_ERROR(WithContext("warming the cache", Replay(device, hot, traffic, stop)));
  Log(LogLevel::kInfo, "the cache is warm",
      {{"model", model}, {"seconds", fmt::format("{:.2f}", Seconds(SystemClock().Now() - start))}});
  return absl::OkStatus();
}

absl::Status SaveDevice(std::string_view model, const DeviceTables& device) {
  HOTROW_ASSIGN_OR_RETURN(const cache::HotIds hot, ListHotIds(device));
  HOTROW_RETURN_IF_ERROR(device.state_file->Write(hot));
  Log(LogLevel::kDebug, "hot rows saved", {{"model", model}, {"rows", CountRows(hot.rows)}});
  return absl::OkStatus();
}

// The hot ids of each table that has any, by the table's name. A key or a remapped id may have
// another row in each version.
using HotIdsByTable = std::map<std::string_view, std::vector<HotId>>;

absl::StatusOr<HotIdsByTable> HotIdsOf(const ModelVersion& version) {
  HotIdsByTable tables;
  for (const DeviceTables& device : version.devices) {
    HOTROW_ASSIGN_OR_RETURN(cache::HotRows hot, device.tables->ListHotRows());
    for (size_t i = 0; i < hot.size(); ++i) {
      if (hot[i].empty()) continue;
      const IdMap& id_map = version.id_maps[device.positions[i]];
      const auto ids =
          std::back_inserter(tables[version.schema.tables()[device.positions[i]].name]);
      if (id_map.is_keyed()) {
        std::ranges::copy(IdsOf(hot[i], *device.keys[i]), ids);
        continue;
      }
      for (cache::HotRow& entry : hot[i])
        entry = entry.WithRow(device.slices[i].RowAt(entry.row()));
      if (id_map.mapping() == IdMapping::kRemap) {
        std::ranges::copy(IdsOf(hot[i], id_map), ids);
      } else {
        std::ranges::transform(hot[i], ids, [](cache::HotRow entry) {
          return HotId{static_cast<int64_t>(entry.row()), entry};
        });
      }
    }
  }
  return tables;
}

// Keeps the ids that are in one of the device's cached slices.
cache::HotRows PartFor(const ModelVersion& version, const DeviceTables& device,
                       const HotIdsByTable& hot) {
  cache::HotRows part(device.slices.size());
  for (size_t i = 0; i < part.size(); ++i) {
    const auto ids = hot.find(version.schema.tables()[device.positions[i]].name);
    if (!device.cache->Holds(i) || ids == hot.end()) continue;
    const IdMap& id_map = version.id_maps[device.positions[i]];
    for (const auto& [id, entry] : ids->second) {
      const int64_t row = id_map.is_keyed() ? device.keys[i]->map().Find(id) : id_map.RowOf(id);
      if (row < 0) continue;
      if (const auto own =
              id_map.is_keyed() ? std::optional<uint64_t>(row) : device.slices[i].Find(row))
        part[i].push_back(entry.WithRow(*own));
    }
  }
  return part;
}

}  // namespace

absl::Status WarmUp(const DeviceTables& device, const cache::HotRows& hot,
                    const std::stop_token& stop) {
  return Replay(device, hot, Traffic::kNone, stop);
}

absl::Status RestoreHotRows(const ModelVersion& version, const std::stop_token& stop,
                            Traffic traffic) {
  for (const DeviceTables& device : version.devices) {
    if (device.state_file) HOTROW_RETURN_IF_ERROR(Restore(version.name, device, traffic, stop));
  }
  return absl::OkStatus();
}

void SaveHotRows(const ModelVersion& version) {
  for (const DeviceTables& device : version.devices) {
    if (!device.state_file) continue;
    const absl::Status status = CatchExhaustion([&] { return SaveDevice(version.name, device); });
    if (status.ok()) continue;
    Log(LogLevel::kWarning, "hot rows not saved",
        {{"model", version.name}, {"error", Message(status)}});
  }
}

absl::Status InheritHotRows(const ModelVersion& version, const ModelVersion& current,
                            const std::stop_token& stop) {
  HOTROW_ASSIGN_OR_RETURN(const HotIdsByTable hot, HotIdsOf(current));
  for (const DeviceTables& device : version.devices) {
    if (device.cache)
      HOTROW_RETURN_IF_ERROR(
          Replay(device, PartFor(version, device, hot), Traffic::kServing, stop));
  }
  return absl::OkStatus();
}

}  // namespace hotrow
