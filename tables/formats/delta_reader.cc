#include "tables/formats/delta_reader.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "base/suggester.h"
#include "base/system/exhaustion.h"
#include "base/text.h"
#include "base/threads/priority.h"
#include "fmt/ranges.h"
#include "tables/formats/discovery.h"
#include "tables/table_source.h"

namespace hotrow {
namespace {

// A piece ends at the first of these limits. It is read in steps, which each take some
// microseconds.
constexpr size_t kPieceIds = 2048;
constexpr size_t kPieceBytes = 256 * kKiB;
constexpr size_t kStepIds = 256;
constexpr size_t kStepBytes = 64 * kKiB;

uint64_t LengthOf(const StoredTensor* tensor) {
  if (tensor == nullptr) return 0;
  return tensor->shape.empty() ? 1 : tensor->shape[0];
}

struct TableTensors {
  uint64_t CountRows() const { return LengthOf(ids != nullptr ? ids : rows); }

  const StoredTensor* ids = nullptr;
  const StoredTensor* rows = nullptr;
  const StoredTensor* deletes = nullptr;
};

absl::StatusOr<TableSource> OpenRows(const TableTensors& table, RowFormat format) {
  if (table.ids == nullptr || table.rows == nullptr)
    return InvalidArgument("it has no {}", table.ids == nullptr ? "ids" : "rows");
  HOTROW_RETURN_IF_ERROR(IdMap::CheckIds(*table.ids));
  if (table.rows->shape != std::vector<uint64_t>{table.ids->shape[0], format.dim}) {
    return InvalidArgument("its rows are [{}], not [{}, {}]", fmt::join(table.rows->shape, ", "),
                           table.ids->shape[0], format.dim);
  }
  HOTROW_ASSIGN_OR_RETURN(const TableSource rows,
                          TableSource::Create({table.rows->name, *table.rows}, format.precision));
  return rows.WithExponent(format.exponent);
}

// Returns the row or key that an id of a delta changes, if it can change any. In a keyed table,
// kNoKey stands for the first and the last row, if they have no key.
std::optional<int64_t> TargetOf(int64_t id, IdType type, const IdMap& map) {
  if (map.is_keyed()) {
    const bool has_keyless_end = map.first_key() == kNoKey || map.last_key() == kNoKey;
    return id == kPadding || (id == kNoKey && !has_keyless_end) ? std::nullopt : std::optional(id);
  }
  const int64_t row = map.RowOf(id, type);
  const bool is_padding = id == kPadding && type == IdType::kSigned;
  return row == IdMap::kUnknown || is_padding ? std::nullopt : std::optional(row);
}

// A set of row numbers or keys that takes little memory whether they are dense or sparse.
class IdSet {
 public:
  // Keys are taken to be sparse. Making room for them at once is quicker than growing.
  explicit IdSet(uint64_t keys) { MakeRoom(words_, keys); }

  // Returns whether the id is new.
  bool Insert(int64_t id) {
    MakeRoom(words_, 1);
    uint64_t& word = words_[id >> 6];
    return std::exchange(word, word | uint64_t{1} << (id & 63)) != word;
  }

 private:
  absl::flat_hash_map<int64_t, uint64_t> words_;
};

class DeltaReader {
 public:
  DeltaReader(std::span<const DeltaTarget> targets,
              absl::FunctionRef<absl::Status(const DeltaPiece&)> use, DeltaParts parts)
      : targets_(targets), use_(use), parts_(parts) {
    for (const DeltaTarget& target : targets) by_table_.emplace(target.table, &target);
  }

  absl::StatusOr<DeltaCounts> Read(std::span<const StoredTensor> tensors) {
    std::map<std::string, TableTensors> tables;
    for (const StoredTensor& tensor : tensors) {
      const std::string table = tensor.name.substr(0, tensor.name.rfind('.'));
      if (tensor.name.ends_with(".ids")) {
        tables[table].ids = &tensor;
      } else if (tensor.name.ends_with(".rows")) {
        tables[table].rows = &tensor;
      } else if (tensor.name.ends_with(".deletes")) {
        tables[table].deletes = &tensor;
      } else {
        counts_.rows += LengthOf(&tensor);
        LeaveOut(LengthOf(&tensor), "tensor {} is not TABLE.ids, TABLE.rows or TABLE.deletes",
                 Quote(tensor.name));
      }
    }
    for (const auto& [name, table] : tables) HOTROW_RETURN_IF_ERROR(ReadTable(name, table));
    return counts_;
  }

 private:
  template <typename... Args>
  void LeaveOut(uint64_t rows, fmt::format_string<Args...> reason, Args&&... args) {
    if (counts_.left_out == 0) counts_.reason = fmt::format(reason, std::forward<Args>(args)...);
    counts_.left_out += rows;
  }

  std::string SuggestTable(std::string_view table) {
    if (!suggester_) {
      std::vector<std::string_view> names;
      for (const DeltaTarget& each : targets_) names.emplace_back(each.table);
      suggester_.emplace(names);
    }
    return suggester_->Suggest(table);
  }

  absl::Status ReadTable(const std::string& name, const TableTensors& table) {
    const uint64_t count = table.CountRows() + LengthOf(table.deletes);
    counts_.rows += count;
    counts_.tables.insert(Printable(name));
    auto found = by_table_.find(name);
    // A state dict's table may be named as its key has it.
    if (found == by_table_.end())
      found = by_table_.find(WithoutWeight(WithoutWrappers(name + ".weight")));
    if (found == by_table_.end()) {
      counts_.unmatched += count;
      LeaveOut(count, "unknown table {}; {}", Quote(name), SuggestTable(name));
      return absl::OkStatus();
    }
    const DeltaTarget& target = *found->second;
    if (target.id_map == nullptr || (parts_ == DeltaParts::kKeys && !target.id_map->is_keyed()))
      return absl::OkStatus();
    const absl::StatusOr<TableSource> rows = OpenRows(table, target.format);
    if (LengthOf(table.deletes) > 0)
      HOTROW_RETURN_IF_ERROR(ReadDeletes(target, *table.deletes, rows.ok() ? table.ids : nullptr));
    if (table.CountRows() == 0) return absl::OkStatus();
    if (rows.ok()) return ReadRows(target, *table.ids, *rows);
    LeaveOut(table.CountRows(), "table {}: {}", Quote(name), Message(rows.status()));
    return absl::OkStatus();
  }

  // `kept` has the keys that the delta gives rows, or is null.
  absl::Status ReadDeletes(const DeltaTarget& target, const StoredTensor& deletes,
                           const StoredTensor* kept) {
    const absl::Status usable = target.id_map->is_keyed()
                                    ? IdMap::CheckIds(deletes)
                                    : InvalidArgument("only a table with id_map: keys has deletes");
    if (!usable.ok()) {
      if (!target.id_map->is_keyed()) counts_.unmatched += LengthOf(&deletes);
      LeaveOut(LengthOf(&deletes), "table {}: {}", Quote(target.table), Message(usable));
      return absl::OkStatus();
    }
    IdSet seen(LengthOf(kept) + LengthOf(&deletes));
    DeltaPiece piece{.target = PositionOf(target), .deletes = true};
    for (const StoredTensor* list : {kept, &deletes}) {
      for (uint64_t first = 0; first < LengthOf(list); first += kStepIds) {
        HOTROW_ASSIGN_OR_RETURN(
            const auto keys,
            IdMap::ReadIds(*list, first, std::min(kStepIds, LengthOf(list) - first)));
        for (const int64_t key : keys) {
          if (seen.Insert(key) && list == &deletes && key != kPadding && key != kNoKey)
            piece.ids.push_back(key);
        }
        HOTROW_RETURN_IF_ERROR(EndStep(piece, deletes));
      }
    }
    return Deliver(piece, deletes);
  }

  // Going backwards, the first of a row that is met is the one that counts.
  absl::Status ReadRows(const DeltaTarget& target, const StoredTensor& ids,
                        const TableSource& rows) {
    const uint64_t row_bytes = std::max(rows.stored_stride(), target.format.stride());
    const uint64_t step = std::min(kStepIds, CeilDiv(kStepBytes, row_bytes));
    IdSet changed(target.id_map->is_keyed() ? rows.rows() : 0);
    DeltaPiece piece{PositionOf(target)};
    for (uint64_t end = rows.rows(); end > 0; end -= std::min(end, step)) {
      const RowRange range{end - std::min(end, step), std::min(end, step)};
      HOTROW_RETURN_IF_ERROR(ReadStep(ids, rows, range, changed, piece));
      HOTROW_RETURN_IF_ERROR(EndStep(piece, ids));
    }
    return Deliver(piece, ids);
  }

  absl::Status ReadStep(const StoredTensor& id_tensor, const TableSource& rows, RowRange range,
                        IdSet& changed, DeltaPiece& piece) {
    const DeltaTarget& target = targets_[piece.target];
    HOTROW_ASSIGN_OR_RETURN(const std::vector<int64_t> ids,
                            IdMap::ReadIds(id_tensor, range.first, range.count));
    const IdType type = IdMap::TypeOf(id_tensor);
    const size_t stride = parts_ == DeltaParts::kIdsAndRows ? target.format.stride() : 0;
    std::vector<std::byte> converted(range.count * stride);
    const bool all_fit = stride == 0 || rows.Read(range, converted.data()).ok();

    for (size_t i = range.count; i-- > 0;) {
      const std::optional<int64_t> row = TargetOf(ids[i], type, *target.id_map);
      if (!row) {
        ++counts_.unmatched;
        LeaveOut(1, "table {}: id {}, at position {}, has no row", Quote(target.table),
                 FormatId(ids[i], type), range.first + i);
        continue;
      }
      if (row == kPadding) continue;  // It was pruned.
      const std::span data = std::span(converted).subspan(i * stride, stride);
      if (const absl::Status fits =
              all_fit ? absl::OkStatus() : rows.Read({range.first + i, 1}, data.data());
          !fits.ok()) {
        if (!absl::IsInvalidArgument(fits)) return fits;
        LeaveOut(1, "{}", Message(fits));
      } else if (changed.Insert(*row)) {
        piece.ids.push_back(*row);
        piece.data.insert(piece.data.end(), data.begin(), data.end());
      }
    }
    return absl::OkStatus();
  }

  size_t PositionOf(const DeltaTarget& target) const { return &target - targets_.data(); }

  absl::Status EndStep(DeltaPiece& piece, const StoredTensor& read_from) const {
    GiveWay();
    const bool is_full = piece.ids.size() >= kPieceIds || piece.data.size() >= kPieceBytes;
    return is_full ? Deliver(piece, read_from) : absl::OkStatus();
  }

  // Gives the piece to `use_`, and empties it.
  absl::Status Deliver(DeltaPiece& piece, const StoredTensor& read_from) const {
    HOTROW_RETURN_IF_ERROR(read_from.file->CheckUnchanged());
    if (!piece.ids.empty()) HOTROW_RETURN_IF_ERROR(use_(piece));
    piece.ids.clear();
    piece.data.clear();
    return absl::OkStatus();
  }

  const std::span<const DeltaTarget> targets_;
  const absl::FunctionRef<absl::Status(const DeltaPiece&)> use_;
  const DeltaParts parts_;
  std::unordered_map<std::string_view, const DeltaTarget*> by_table_;
  std::optional<Suggester> suggester_;
  DeltaCounts counts_;
};

}  // namespace

DeltaCounts& DeltaCounts::operator+=(const DeltaCounts& other) {
  if (left_out == 0) reason = other.reason;
  rows += other.rows;
  left_out += other.left_out;
  unmatched += other.unmatched;
  tables.insert(other.tables.begin(), other.tables.end());
  return *this;
}

absl::StatusOr<DeltaCounts> ReadDelta(const DeltaFile& delta, std::span<const DeltaTarget> targets,
                                      absl::FunctionRef<absl::Status(const DeltaPiece&)> use,
                                      DeltaParts parts) {
  HOTROW_ASSIGN_OR_RETURN(const auto file, InputFile::Open(delta.path));
  if (file->opened().stamp != delta.stamp) {
    HOTROW_ASSIGN_OR_RETURN(const DeltaFile again, DeltaFile::Check(delta.number, file, {}));
    if (again.digest != delta.digest) return DataLoss("{}: changed while in use", file->path());
  }
  HOTROW_ASSIGN_OR_RETURN(const TensorFile contents, ReadSafetensors(file));
  return DeltaReader(targets, use, parts).Read(contents.tensors);
}

}  // namespace hotrow
