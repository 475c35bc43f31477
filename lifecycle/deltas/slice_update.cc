#include "lifecycle/deltas/slice_update.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/status.h"
#include "base/threads/priority.h"
#include "tables/row_codec.h"

namespace hotrow {
namespace {

// Picks out of a piece of a delta the rows and columns that one slice holds.
class UpdateBuilder {
 public:
  UpdateBuilder(const DeltaPiece& piece, RowFormat format, const Slice& slice, SliceUpdate& update)
      : piece_(piece), format_(format), slice_(slice), update_(update) {}

  void ByRow() {
    for (size_t i = 0; i < piece_.ids.size(); ++i) {
      if (const std::optional<uint64_t> row = slice_.Find(piece_.ids[i]))
        Add(update_.changed, static_cast<int64_t>(*row), i);
    }
  }

  void ByKey(const SliceKeys& keys) {
    const std::optional<SliceKeys::Fallback>& fallback = keys.fallback();
    std::vector<size_t> own;
    std::vector<int64_t> rows;
    for (size_t i = 0; i < piece_.ids.size(); ++i) {
      const int64_t key = piece_.ids[i];
      if (fallback && key == fallback->key) Add(update_.changed, fallback->row, i);
      if (key == kNoKey || !slice_.Owns(key)) continue;
      own.push_back(i);
      rows.push_back(key);
    }
    keys.map().FindAll(rows);
    for (size_t n = 0; n < own.size(); ++n) {
      const int64_t key = piece_.ids[own[n]];
      if (rows[n] == KeyMap::kAbsent) {
        if (!piece_.deletes) Add(update_.inserted, key, own[n]);
      } else if (piece_.deletes) {
        update_.erased_keys.push_back(key);
        update_.freed_rows += keys.IsReusable(rows[n]) ? 1 : 0;
      } else if (!fallback || rows[n] != fallback->row) {
        Add(update_.changed, rows[n], own[n]);
      }
    }
  }

 private:
  // Adds the piece's row number `i`, or zeros for a key that is deleted.
  void Add(SliceUpdate::Rows& to, int64_t id, size_t i) const {
    to.ids.push_back(id);
    if (piece_.data.empty() && !piece_.deletes) return;
    const size_t offset = to.data.size();
    to.data.resize(offset + RowFormat{format_.precision, slice_.columns}.stride());
    if (piece_.deletes) return;
    CopyColumns(format_, piece_.DataOf(i).data(), slice_.first_column, slice_.columns,
                &to.data[offset]);
  }

  const DeltaPiece& piece_;
  const RowFormat format_;
  const Slice& slice_;
  SliceUpdate& update_;
};

}  // namespace

absl::StatusOr<DeltaCounts> ForEachUpdate(const ModelVersion& version, const DeltaFile& delta,
                                          DeltaParts parts, const std::stop_token& stop,
                                          absl::FunctionRef<absl::Status(SliceUpdate)> use) {
  const auto split = [&](const DeltaPiece& piece) {
    if (stop.stop_requested()) return Cancelled("it was stopped");
    for (size_t i = 0; i < version.devices.size(); ++i) {
      const DeviceTables& device = version.devices[i];
      const std::optional<uint32_t> slice = device.SliceOf(piece.target);
      if (!slice) continue;
      GiveWay();
      SliceUpdate update{i, *slice};
      UpdateBuilder builder(piece, version.formats[piece.target], device.slices[*slice], update);
      device.slices[*slice].by_key ? builder.ByKey(*device.keys[*slice]) : builder.ByRow();
      HOTROW_RETURN_IF_ERROR(use(std::move(update)));
    }
    return absl::OkStatus();
  };
  return ReadDelta(
      delta, DeltaTargetsOf(version.schema, version.formats, version.id_maps, version.unserved),
      split, parts);
}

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

}  // namespace hotrow
