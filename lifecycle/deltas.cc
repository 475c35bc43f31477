#include "lifecycle/deltas.h"

#include <algorithm>
#include <map>

#include "base/log.h"
#include "base/spans.h"
#include "base/status.h"
#include "base/system/exhaustion.h"
#include "base/text.h"
#include "tables/formats/delta.h"

namespace hotrow {
namespace {

// Lookups wait while rows are being changed, so each pause ends with the first step that
// finishes after this long.
constexpr Duration kPause = std::chrono::milliseconds(1);
constexpr size_t kRowsPerStep = 256;

// `formats` and `id_maps` have one for each of the schema's tables, which are the first targets.
std::vector<DeltaTarget> DeltaTargetsOf(const Schema& schema, std::span<const RowFormat> formats,
                                        std::span<const IdMap> id_maps,
                                        std::span<const std::string> unserved) {
  std::vector<DeltaTarget> targets;
  for (const TableSpec& table : schema.tables()) {
    targets.push_back({table.name, formats[targets.size()], &id_maps[targets.size()]});
  }
  for (const std::string& table : unserved) targets.push_back({table});
  return targets;
}

absl::Status SplitByColumn(const TableSpec& table) {
  return FailedPrecondition("table {} is split by column, so a row cannot change all at once",
                            Quote(table.name));
}

// One device's part of a delta.
class DeviceDelta {
 public:
  absl::Status Add(const ModelVersion& version, const DeviceTables& device,
                   const TableDelta& delta) {
    const size_t position =
        std::ranges::find(device.positions, delta.target) - device.positions.begin();
    if (position == device.positions.size()) return absl::OkStatus();
    const TableSpec& table = version.schema.tables()[delta.target];
    const Slice& slice = device.slices[position];
    if (slice.columns < table.dim) return SplitByColumn(table);

    TableDelta& own = owned_.emplace_back(position);
    for (size_t i = 0; i < delta.rows.size(); ++i) {
      const std::optional<uint64_t> row = slice.Find(delta.rows[i]);
      if (!row) continue;
      own.rows.push_back(static_cast<int64_t>(*row));
      const std::span data = delta.DataOf(i);
      own.data.insert(own.data.end(), data.begin(), data.end());
    }
    updates_.push_back({static_cast<uint32_t>(position), own.rows, own.data});
    return absl::OkStatus();
  }

  std::span<const RowUpdate> updates() const { return updates_; }

 private:
  std::vector<TableDelta> owned_;
  std::vector<RowUpdate> updates_;
};

// Fails unless every device can take its part.
absl::StatusOr<std::vector<DeviceDelta>> Divide(const ModelVersion& version,
                                                std::span<const TableDelta> tables,
                                                size_t overlay_size) {
  // Even a shard that holds none of the table refuses this, so that all shards agree.
  for (const TableDelta& delta : tables) {
    if (version.over_shards.tables()[delta.target].sharding == Sharding::kColumn)
      return SplitByColumn(version.schema.tables()[delta.target]);
  }
  std::vector<DeviceDelta> parts(version.devices.size());
  size_t overlay = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    for (const TableDelta& delta : tables)
      HOTROW_RETURN_IF_ERROR(parts[i].Add(version, version.devices[i], delta));
    overlay += version.devices[i].tables->OverlayBytesAfter(parts[i].updates());
  }
  if (overlay <= overlay_size) return parts;
  return ResourceExhausted(
      "the changed rows would take {}, and versions.overlay_size is {}; fold them into a new "
      "version with hotrow pack",
      FormatSize(overlay), FormatSize(overlay_size));
}

absl::Status WriteSome(const DeviceTables& device, RowUpdate& rest) {
  const TimePoint end = SystemClock().Now() + kPause;
  const size_t stride = rest.data.size() / rest.rows.size();
  do {
    const size_t count = std::min(rest.rows.size(), kRowsPerStep);
    HOTROW_RETURN_IF_ERROR(device.tables->Update(
        {rest.table, TakeFront(rest.rows, count), TakeFront(rest.data, count * stride)}));
  } while (!rest.rows.empty() && SystemClock().Now() < end);
  return absl::OkStatus();
}

absl::Status Write(const DeviceTables& device, RowUpdate rest, Engine* engine,
                   const std::stop_token& stop) {
  absl::Status status;
  const auto write_some = [&] {
    status = CatchExhaustion([&] { return WriteSome(device, rest); });
  };
  while (status.ok() && !rest.rows.empty()) {
    if (stop.stop_requested()) return Cancelled("it was stopped");
    engine != nullptr ? engine->BetweenBatches(device, write_some) : write_some();
  }
  // Whatever the cause, it is worth another try: writing rows again does no harm.
  return status.ok() ? status : Unavailable("it is partly applied: {}", Message(status));
}

absl::Status ApplyDelta(const ModelVersion& version, uint64_t number,
                        const std::filesystem::path& path, size_t overlay_size, Engine* engine,
                        const std::stop_token& stop) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<TableDelta> tables,
                          ReadDelta(path, DeltaTargetsOf(version.schema, version.formats,
                                                         version.id_maps, version.unserved)));
  HOTROW_ASSIGN_OR_RETURN(const std::vector<DeviceDelta> parts,
                          Divide(version, tables, overlay_size));
  if (!version.folder.IsCurrent()) return Cancelled("the version has been removed or replaced");
  version.deltas->begun = number;
  for (size_t i = 0; i < parts.size(); ++i) {
    for (const RowUpdate& update : parts[i].updates())
      HOTROW_RETURN_IF_ERROR(Write(version.devices[i], update, engine, stop));
  }
  version.deltas->applied = number;
  return absl::OkStatus();
}

void Refuse(const ModelVersion& version, const FileStamp& stamp, const absl::Status& why) {
  DeltaProgress& progress = *version.deltas;
  const bool is_news = !progress.stuck || progress.refused != stamp || progress.refusal != why;
  progress.refused = stamp;
  progress.refusal = why;
  progress.stuck = true;
  if (!is_news) return;
  Log(LogLevel::kError, "delta refused; later ones wait",
      {{"model", version.name},
       {"version", version.number},
       {"delta", progress.applied + 1},
       {"error", Message(why)}});
}

}  // namespace

void ApplyDeltas(const ModelVersion& version, size_t overlay_size, Engine* engine,
                 const std::stop_token& stop) {
  if (version.folder.path.empty() || !version.folder.IsCurrent()) return;
  DeltaProgress& progress = *version.deltas;
  const auto files = version.folder.ListDeltas();
  if (!files.ok()) return Refuse(version, {}, files.status());
  for (auto file = files->upper_bound(progress.applied); file != files->end(); ++file) {
    if (file->first != progress.applied + 1) {
      return Refuse(version, {}, NotFound("it is missing, though delta {} is there", file->first));
    }
    const FileStamp stamp = FileStamp::Of(file->second);
    if (stop.stop_requested()) return;
    const bool still_too_large =
        absl::IsResourceExhausted(progress.refusal) && overlay_size <= progress.overlay_size;
    if (progress.refused == stamp && (IsPermanent(progress.refusal) || still_too_large))
      return Refuse(version, stamp, progress.refusal);
    const absl::Status status = CatchExhaustion(
        [&] { return ApplyDelta(version, file->first, file->second, overlay_size, engine, stop); });
    if (absl::IsCancelled(status)) return;
    progress.overlay_size = overlay_size;
    if (!status.ok()) return Refuse(version, stamp, status);
    progress.stuck = false;
    progress.written_at = stamp.modified;
    Log(LogLevel::kDebug, "delta applied",
        {{"model", version.name}, {"version", version.number}, {"delta", file->first}});
  }
  progress.stuck = false;
}

absl::StatusOr<uint64_t> FoldDeltas(const ModelPlan& plan, RowWriter write,
                                    const std::stop_token& stop) {
  HOTROW_ASSIGN_OR_RETURN(const auto files, plan.folder.ListDeltas());
  std::vector<IdMap> id_maps(plan.sources.size());
  for (size_t i = 0; i < id_maps.size() && !files.empty(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(id_maps[i], IdMap::Load(plan.sources[i].found()));
  }
  const std::vector<DeltaTarget> targets =
      DeltaTargetsOf(plan.schema, plan.Formats(), id_maps, plan.unserved);
  uint64_t folded = 0;
  for (const auto& [number, path] : files) {
    if (stop.stop_requested()) return Cancelled("it was stopped");
    if (number != ++folded)
      return NotFound("delta {} is missing, though {} is there", folded, path.native());
    HOTROW_ASSIGN_OR_RETURN(const std::vector<TableDelta> deltas, ReadDelta(path, targets));
    for (const TableDelta& delta : deltas) {
      for (size_t i = 0; i < delta.rows.size(); ++i)
        HOTROW_RETURN_IF_ERROR(write(delta.target, delta.rows[i], delta.DataOf(i)));
    }
  }
  return folded;
}

}  // namespace hotrow
