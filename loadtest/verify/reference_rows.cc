#include "loadtest/verify/reference_rows.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/system/resources.h"
#include "engine/model/model_plan.h"
#include "proto/wire_enums.h"
#include "tables/calibration.h"
#include "tables/formats/checkpoint.h"
#include "tables/row_codec.h"

namespace hotrow::loadtest {
namespace {

// Takes a table's settings from the server's description. Only packed files record them.
absl::Status CopyServerSettings(const Checkpoint& checkpoint, const v1::Feature& feature,
                                FoundTable& table) {
  TableSettings& settings = table.settings;
  if (table.saved_from != SavedFrom::kEmbeddingCollection) {
    HOTROW_ASSIGN_OR_RETURN(settings.pooling, FromWire(feature.pooling()));
  }
  HOTROW_ASSIGN_OR_RETURN(settings.weights, ParseEnum<Weights>(feature.weights()));
  HOTROW_ASSIGN_OR_RETURN(settings.unknown_ids, ParseEnum<UnknownIds>(feature.unknown_ids()));
  settings.padding_id = ParseNumber<int64_t>(feature.padding_id());
  if (!feature.id_map().empty()) {
    HOTROW_ASSIGN_OR_RETURN(settings.id_map, ParseEnum<IdMapping>(feature.id_map()));
  }
  if (NeedsTensor(settings.id_map)) {
    HOTROW_ASSIGN_OR_RETURN(table.ids, checkpoint.FindIds(feature.id_tensor()));
  }
  if (feature.stored_layout().empty()) return absl::OkStatus();
  table.foreign = {.dim = feature.dim()};
  HOTROW_ASSIGN_OR_RETURN(table.foreign->layout, ParseEnum<ForeignLayout>(feature.stored_layout()));
  HOTROW_ASSIGN_OR_RETURN(table.foreign->precision,
                          ParseEnum<Precision>(feature.stored_precision()));
  return absl::OkStatus();
}

absl::StatusOr<TableSource> OpenDescribed(const Checkpoint& checkpoint,
                                          const v1::Feature& feature) {
  HOTROW_ASSIGN_OR_RETURN(FoundTable table,
                          checkpoint.FindTensor(feature.tensor(), feature.table()));
  table.name = feature.table();
  if (!table.packed) HOTROW_RETURN_IF_ERROR(CopyServerSettings(checkpoint, feature, table));
  HOTROW_ASSIGN_OR_RETURN(const auto precision, ParseEnum<Precision>(feature.precision()));
  return TableSource::Create(std::move(table), precision);
}

// A keyed table's copy of the row that unknown keys get. It starts as the first or last row.
constexpr int64_t kFallbackRow = INT64_MAX;

using SourcesByName = std::unordered_map<std::string_view, const TableSource*>;

absl::StatusOr<TableSource> FindPlanned(const SourcesByName& planned, const v1::Feature& feature) {
  if (const auto table = planned.find(feature.table()); table != planned.end())
    return *table->second;
  return NotFound("the server has a table {}, and the config has none", Quote(feature.table()));
}

}  // namespace

absl::StatusOr<ReferenceRows> ReferenceRows::Open(const Reference& reference, VersionFolder folder,
                                                  const v1::Model& described) {
  const ModelOptions& model = reference.model;
  const std::filesystem::path path = folder.path.empty() ? model.checkpoint : folder.Checkpoint();
  HOTROW_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(path, model.ignored));
  std::optional<ModelPlan> plan;
  SourcesByName planned;
  if (reference.from_config) {
    HOTROW_ASSIGN_OR_RETURN(plan, PlanVersion(model, folder));
    for (const TableSource& source : plan->sources) planned[source.name()] = &source;
  }
  ReferenceRows rows;
  rows.log_ = std::make_unique<DeltaLog>(std::move(folder));
  for (const FoundTable& table : checkpoint.tables()) rows.checkpoint_tables_.push_back(table.name);
  std::vector<TableSource> base;
  std::unordered_map<std::string_view, size_t> positions;
  for (const v1::Feature& feature : described.features()) {
    const auto [position, is_new] = positions.try_emplace(feature.table(), base.size());
    rows.table_of_.push_back(position->second);
    if (!is_new) continue;
    HOTROW_ASSIGN_OR_RETURN(TableSource table,
                            WithContext(path.native(), plan ? FindPlanned(planned, feature)
                                                            : OpenDescribed(checkpoint, feature)));
    base.push_back(std::move(table));
  }
  if (plan && plan->sources.size() > base.size()) {
    return InvalidArgument("the config has {}, and the server only {}",
                           Plural(plan->sources.size(), "table"), base.size());
  }
  HOTROW_RETURN_IF_ERROR(WithContext(path.native(), rows.AddTables(base)));
  return rows;
}

// Starts as early as the folder allows, so that as little as possible rests on a fold being right.
absl::Status ReferenceRows::AddTables(std::span<const TableSource> base) {
  HOTROW_ASSIGN_OR_RETURN(const LogView log, log_->Look(0, {}, 0));
  std::vector<TableSource> tables(base.begin(), base.end());
  for (auto next = log.snapshots.rbegin(); next != log.snapshots.rend(); ++next) {
    if (position_ == log.Anchor() || !log.RouteFrom(position_).entries.empty()) break;
    if (auto substitutes = next->Substitute(base); substitutes.ok()) {
      tables = *std::move(substitutes);
      position_ = next->position();
    }
  }
  first_delta_ = position_.delta;
  for (size_t i = 0; i < base.size(); ++i) HOTROW_RETURN_IF_ERROR(AddTable(base[i], tables[i]));
  return absl::OkStatus();
}

absl::Status ReferenceRows::AddTable(const TableSource& base, const TableSource& rows) {
  HOTROW_ASSIGN_OR_RETURN(TableSource served, CalibrateFrom(base, rows, {.threads = UsableCpus()}));
  HOTROW_ASSIGN_OR_RETURN(TableSource source, TableSource::Create(rows.found(), Precision::kFp32));
  HOTROW_ASSIGN_OR_RETURN(IdMap id_map, IdMap::Load((base.slice().by_key ? base : rows).found()));
  std::unique_ptr<SliceKeys> keys;
  if (id_map.is_keyed()) {
    HOTROW_ASSIGN_OR_RETURN(keys, SliceKeys::Load(served, id_map, true));
  }
  tables_.push_back({{std::move(served)}, {std::move(source)}, std::move(id_map), std::move(keys)});
  return absl::OkStatus();
}

int64_t ReferenceRows::RowOfKey(const Table& table, int64_t key) {
  if (const int64_t row = table.loaded_keys->map().Find(key); row != KeyMap::kAbsent) return row;
  const auto added = table.new_keys.find(key);
  return added != table.new_keys.end() ? added->second : IdMap::kUnknown;
}

int64_t ReferenceRows::RowOf(size_t feature, int64_t id, IdType type) const {
  const Table& table = TableOf(feature);
  return table.id_map.is_keyed() ? RowOfKey(table, id) : table.id_map.RowOf(id, type);
}

int64_t ReferenceRows::FallbackRow(size_t feature) const {
  const TableSource& rows = table(feature);
  const int64_t row = RowForUnknownId(rows.settings().unknown_ids, rows.rows());
  return row != kPadding && rows.slice().by_key ? kFallbackRow : row;
}

absl::Status ReferenceRows::ReadDeltas(uint64_t lowest, uint64_t highest) {
  if (lowest < first_delta_)
    return NotFound("the server answered from delta {}, and the folder now starts at {}", lowest,
                    first_delta_);
  if (position_.delta >= highest) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(const LogView log, log_->Look(0, {}, position_.delta));
  for (const LogEntry& entry : log.RouteFrom(position_).entries) {
    HOTROW_RETURN_IF_ERROR(ApplyDelta(entry.file, &Table::served));
    HOTROW_RETURN_IF_ERROR(ApplyDelta(entry.file, &Table::source));
    position_ = entry.position;
  }
  if (position_.delta >= highest) return absl::OkStatus();
  return NotFound(
      "the server has applied delta {}, which is not here; give the folder of versions, and prune "
      "none during the test",
      position_.delta + 1);
}

absl::Status ReferenceRows::ApplyDelta(const DeltaFile& delta, History Table::* history) {
  std::vector<DeltaTarget> targets;
  targets.reserve(tables_.size() + checkpoint_tables_.size());
  for (const Table& table : tables_) {
    const TableSource& rows = (table.*history).rows;
    targets.push_back({rows.name(), rows.format(), &table.id_map});
  }
  for (const std::string& name : checkpoint_tables_) targets.push_back({name});
  const auto record = [&](const DeltaPiece& piece) {
    Record(piece, delta.number, tables_[piece.target], tables_[piece.target].*history);
    return absl::OkStatus();
  };
  return ReadDelta(delta, targets, record).status();
}

void ReferenceRows::Record(const DeltaPiece& piece, uint64_t delta, Table& table,
                           History& history) {
  for (size_t i = 0; i < piece.ids.size(); ++i) {
    const std::span data = piece.DataOf(i);
    std::vector bytes(data.begin(), data.end());
    int64_t row = piece.ids[i];
    if (table.id_map.is_keyed()) {
      const int64_t key = row;
      if (const auto& fallback = table.loaded_keys->fallback(); fallback && key == fallback->key)
        (history.changes[kFallbackRow][delta] = bytes).resize(history.rows.format().stride());
      if (key == kNoKey) continue;
      if (RowOfKey(table, key) == IdMap::kUnknown)
        table.new_keys.emplace(key, history.rows.rows() + table.new_keys.size());
      row = RowOfKey(table, key);
    }
    history.changes[row][delta] = std::move(bytes);
  }
}

absl::StatusOr<std::vector<ReferenceRow>> ReferenceRows::ValuesOf(size_t feature, int64_t row,
                                                                  uint64_t lowest,
                                                                  uint64_t highest) const {
  const Table& table = TableOf(feature);
  std::vector<uint64_t> deltas = {lowest};
  if (const auto changes = table.served.changes.find(row); changes != table.served.changes.end()) {
    for (const auto& [delta, bytes] : changes->second) {
      if (delta > lowest && delta <= highest) deltas.push_back(delta);
    }
  }
  std::vector<ReferenceRow> values(deltas.size());
  for (size_t i = 0; i < deltas.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(values[i].served, table.served.ValueAfter(row, deltas[i]));
    HOTROW_ASSIGN_OR_RETURN(values[i].source, table.source.ValueAfter(row, deltas[i]));
  }
  const auto is_absent = [](const ReferenceRow& value) { return value.served.empty(); };
  const UnknownIds policy = table.served.rows.settings().unknown_ids;
  if (std::erase_if(values, is_absent) == 0 || policy == UnknownIds::kError) return values;
  const std::vector<float> zeros(table.served.rows.format().dim);
  std::vector<ReferenceRow> unknown = {{zeros, zeros}};
  if (policy != UnknownIds::kZero) {
    HOTROW_ASSIGN_OR_RETURN(unknown, ValuesOf(feature, kFallbackRow, lowest, highest));
  }
  std::ranges::move(unknown, std::back_inserter(values));
  return values;
}

absl::StatusOr<std::vector<float>> ReferenceRows::History::ValueAfter(int64_t row,
                                                                      uint64_t delta) const {
  std::optional<std::vector<std::byte>> bytes;
  if (const auto history = changes.find(row); history != changes.end()) {
    const auto later = history->second.upper_bound(delta);
    if (later != history->second.begin()) bytes = std::prev(later)->second;
  }
  if (row == kFallbackRow) row = RowForUnknownId(rows.settings().unknown_ids, rows.rows());
  if (!bytes && std::cmp_less(row, rows.rows())) {
    bytes.emplace(rows.format().stride());
    HOTROW_RETURN_IF_ERROR(rows.Read({static_cast<uint64_t>(row), 1}, bytes->data()));
  }
  if (!bytes || bytes->empty()) return std::vector<float>();
  std::vector<float> values(rows.format().dim);
  DecodeRow(rows.format(), bytes->data(), values);
  return values;
}

}  // namespace hotrow::loadtest
