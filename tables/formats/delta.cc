#include "tables/formats/delta.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "base/text.h"
#include "fmt/ranges.h"
#include "tables/table_source.h"

namespace hotrow {
namespace {

struct TensorPair {
  const StoredTensor* ids = nullptr;
  const StoredTensor* rows = nullptr;
};

// Returns the ids and rows tensors of each table, by its index in `targets`.
absl::StatusOr<std::map<size_t, TensorPair>> PairUp(std::span<const StoredTensor> tensors,
                                                    std::span<const DeltaTarget> targets) {
  std::map<size_t, TensorPair> pairs;
  for (const StoredTensor& tensor : tensors) {
    const bool is_ids = tensor.name.ends_with(".ids");
    if (!is_ids && !tensor.name.ends_with(".rows")) {
      return InvalidArgument("tensor {} is neither TABLE.ids nor TABLE.rows", Quote(tensor.name));
    }
    const std::string table = tensor.name.substr(0, tensor.name.rfind('.'));
    const auto target = std::ranges::find(targets, table, &DeltaTarget::table);
    if (target == targets.end()) {
      std::vector<std::string_view> names;
      for (const DeltaTarget& each : targets) names.emplace_back(each.table);
      return NotFound("unknown table {}; {}", Quote(table), Suggest(table, names));
    }
    if (target->id_map == nullptr) continue;
    TensorPair& pair = pairs[target - targets.begin()];
    (is_ids ? pair.ids : pair.rows) = &tensor;
  }
  return pairs;
}

absl::Status CheckShapes(const TensorPair& pair, RowFormat format) {
  if (pair.ids == nullptr || pair.rows == nullptr) {
    return InvalidArgument("it has no {}", pair.ids == nullptr ? "ids" : "rows");
  }
  HOTROW_RETURN_IF_ERROR(IdMap::CheckIds(*pair.ids));
  if (pair.rows->shape == std::vector<uint64_t>{pair.ids->shape[0], format.dim})
    return absl::OkStatus();
  return InvalidArgument("its rows are [{}], not [{}, {}]", fmt::join(pair.rows->shape, ", "),
                         pair.ids->shape[0], format.dim);
}

absl::Status ReadChanges(const TensorPair& pair, const DeltaTarget& target, TableDelta& delta) {
  HOTROW_RETURN_IF_ERROR(CheckShapes(pair, target.format));
  if (pair.ids->shape[0] == 0) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(TableSource source, TableSource::Create({pair.rows->name, *pair.rows},
                                                                  target.format.precision));
  source = source.WithExponent(target.format.exponent);
  const size_t stride = target.format.stride();
  absl::flat_hash_map<int64_t, size_t> positions;
  std::vector<std::byte> run;
  const IdType type = IdMap::TypeOf(*pair.ids);
  return IdMap::ReadIds(*pair.ids, [&](uint64_t first, std::span<const int64_t> ids) {
    run.resize(ids.size() * stride);
    HOTROW_RETURN_IF_ERROR(source.Read({first, ids.size()}, run.data()));
    for (size_t i = 0; i < ids.size(); ++i) {
      const int64_t row = target.id_map->RowOf(ids[i], type);
      if (row == IdMap::kUnknown || (ids[i] == kPadding && type == IdType::kSigned)) {
        return InvalidArgument("id {}, at position {}, has no row", FormatId(ids[i], type),
                               first + i);
      }
      if (row == kPadding) continue;
      const auto [position, is_new] = positions.emplace(row, delta.rows.size());
      if (is_new) delta.rows.push_back(row);
      delta.data.resize(delta.rows.size() * stride);
      std::memcpy(&delta.data[position->second * stride], &run[i * stride], stride);
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<TableDelta>> ReadTables(std::span<const StoredTensor> tensors,
                                                   std::span<const DeltaTarget> targets) {
  if (tensors.empty()) return std::vector<TableDelta>();
  const InputFile& file = *tensors[0].file;
  if (file.size() > kMaxDeltaBytes) {
    return ResourceExhausted(
        "it has {} bytes, and a delta may have {}; split it, or publish a version", file.size(),
        kMaxDeltaBytes);
  }
  HOTROW_ASSIGN_OR_RETURN(const auto pairs, PairUp(tensors, targets));
  std::vector<TableDelta> deltas;
  for (const auto& [target, pair] : pairs) {
    deltas.push_back({target});
    HOTROW_RETURN_IF_ERROR(WithContext("table " + Quote(targets[target].table),
                                       ReadChanges(pair, targets[target], deltas.back())));
  }
  HOTROW_RETURN_IF_ERROR(file.CheckUnchanged());
  return deltas;
}

}  // namespace

absl::StatusOr<std::vector<TableDelta>> ReadDelta(const std::filesystem::path& path,
                                                  std::span<const DeltaTarget> targets) {
  HOTROW_ASSIGN_OR_RETURN(const TensorFile file, ReadSafetensors(path));
  return WithContext(path.native(), ReadTables(file.tensors, targets));
}

}  // namespace hotrow
