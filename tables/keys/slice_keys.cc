#include "tables/keys/slice_keys.h"

#include <algorithm>

#include "base/spans.h"
#include "base/status.h"
#include "base/text.h"

namespace hotrow {
namespace {

// This many take some tens of microseconds, if their buckets have just been read.
constexpr size_t kKeysPerPause = 2048;

// A map is loaded with a little room, and grows by a third.
uint64_t CapacityToLoad(uint64_t keys) { return keys + keys / 7; }
uint64_t CapacityToGrow(uint64_t keys) { return keys + keys / 3; }

absl::Status CheckRowCount(uint64_t rows) {
  if (rows <= KeyMap::kMaxRows) return absl::OkStatus();
  return ResourceExhausted("a slice of a keyed table can have at most {} rows, not {}",
                           KeyMap::kMaxRows, rows);
}

// The table's row that unknown keys get, if they get one.
std::optional<uint64_t> FallbackRowOf(const FoundTable& table) {
  const int64_t row = RowForUnknownId(table.settings.unknown_ids, table.tensor.shape[0]);
  return row == kPadding ? std::nullopt : std::optional<uint64_t>(row);
}

// The rows that a slice's keys have in the table.
struct OwnRows {
  uint64_t keys = 0;
  std::vector<uint64_t> picked;  // Empty unless the slice is to hold only these.
};

absl::StatusOr<OwnRows> FindOwnRows(const TableSource& slice, bool picks) {
  const std::optional<uint64_t> fallback = FallbackRowOf(slice.found());
  OwnRows own;
  const auto add = [&](uint64_t row, std::span<const int64_t> keys) {
    for (const int64_t key : keys) {
      if (key == kPadding)
        return InvalidArgument("row {} has the key -1, which means padding", row);
      const bool is_own = key != kNoKey && slice.slice().Owns(key);
      own.keys += is_own ? 1 : 0;
      if (picks && (is_own || row == fallback)) own.picked.push_back(row);
      ++row;
    }
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(IdMap::ReadIds(*slice.found().ids, add));
  if (picks && own.picked.empty()) own.picked = {0};  // No slice may be empty.
  return own;
}

}  // namespace

size_t SliceKeys::Estimate(const TableSource& slice) {
  return slice.slice().by_key ? KeyMap::BytesFor(CapacityToLoad(slice.rows())) : 0;
}

absl::StatusOr<std::unique_ptr<SliceKeys>> SliceKeys::Load(TableSource& slice, const IdMap& id_map,
                                                           bool stays_in_file) {
  const Slice owner = slice.slice();
  HOTROW_ASSIGN_OR_RETURN(OwnRows own, FindOwnRows(slice, owner.row_step > 1 && !stays_in_file));
  slice = own.picked.empty() ? slice.WithEveryRow(own.keys) : slice.WithRows(std::move(own.picked));
  HOTROW_RETURN_IF_ERROR(CheckRowCount(slice.rows()));
  HOTROW_ASSIGN_OR_RETURN(KeyMap empty, KeyMap::Create(CapacityToLoad(own.keys)));
  std::unique_ptr<SliceKeys> keys(
      new SliceKeys(std::move(empty), slice.rows(), stays_in_file ? slice.rows() : 0));
  if (const UnknownIds policy = slice.settings().unknown_ids; FallbackRowOf(slice.found())) {
    keys->fallback_ = {policy == UnknownIds::kFirstRow ? id_map.first_key() : id_map.last_key(),
                       RowForUnknownId(policy, slice.rows())};
  }

  KeyMap& map = keys->map_;
  uint64_t row = 0;
  const auto add = [&](uint64_t first, std::span<const int64_t> run) {
    constexpr uint64_t kAhead = 16;
    const auto is_in_run = [&](uint64_t each) {
      return each < slice.rows() && slice.TableRowOf(each) < first + run.size();
    };
    for (; is_in_run(row); ++row) {
      if (is_in_run(row + kAhead)) map.Prefetch(run[slice.TableRowOf(row + kAhead) - first]);
      const int64_t key = run[slice.TableRowOf(row) - first];
      if (key == kNoKey || !owner.Owns(key)) {
        if (keys->IsReusable(static_cast<int64_t>(row)))
          keys->free_rows_.push_back(static_cast<uint32_t>(row));
      } else if (const int64_t other = map.Find(key); other != KeyMap::kAbsent) {
        return InvalidArgument("rows {} and {} both have the key {}", slice.TableRowOf(other),
                               slice.TableRowOf(row), key);
      } else if (map.size() == own.keys) {
        return DataLoss("{}: changed while in use", slice.found().ids->file->path());
      } else {
        map.Insert(key, row);
      }
    }
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(IdMap::ReadIds(*slice.found().ids, add));
  keys->UpdateSizes();
  return keys;
}

void SliceKeys::ForEach(absl::FunctionRef<void(int64_t key, int64_t row)> visit) const {
  const MutexLock lock(mutex_);
  map_.ForEach(visit);
}

uint64_t SliceKeys::RowsAfter(const KeyChanges& changes) const {
  const uint64_t free = free_rows_.size() + changes.freed_rows;
  return rows_ + changes.inserted - std::min(free, changes.inserted);
}

std::optional<uint64_t> SliceKeys::CapacityFor(const KeyChanges& changes) const {
  const uint64_t keys = map_.size() - changes.erased + changes.inserted;
  return keys > map_.capacity() ? std::optional(CapacityToGrow(keys)) : std::nullopt;
}

// The list of free rows is left out. It takes 4 bytes a row, and deletes must never have to wait.
size_t SliceKeys::GrowthFor(const KeyChanges& changes) const {
  const std::optional<uint64_t> capacity = CapacityFor(changes);
  return capacity ? KeyMap::BytesFor(*capacity) : 0;
}

absl::Status SliceKeys::Reserve(const KeyChanges& changes, Pause pause) {
  HOTROW_RETURN_IF_ERROR(CheckRowCount(RowsAfter(changes)));
  if (const size_t free = free_rows_.size() + changes.freed_rows; free > free_rows_.capacity())
    free_rows_.reserve(free + free / 8);
  const std::optional<uint64_t> capacity = CapacityFor(changes);
  if (!capacity) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(KeyMap other, map_.Resized(*capacity));
  return Change(pause, [&] { std::swap(map_, other); });
}

absl::Status SliceKeys::Erase(std::span<const int64_t> keys, Pause pause) {
  while (!keys.empty()) {
    const std::span some = TakeFront(keys, std::min(keys.size(), kKeysPerPause));
    std::vector rows(some.begin(), some.end());
    map_.FindAll(rows);
    if (std::ranges::max(rows) == KeyMap::kAbsent) continue;
    HOTROW_RETURN_IF_ERROR(Change(pause, [&] {
      for (size_t i = 0; i < some.size(); ++i) {
        if (rows[i] == KeyMap::kAbsent) continue;
        map_.Erase(some[i]);
        if (IsReusable(rows[i])) free_rows_.push_back(static_cast<uint32_t>(rows[i]));
      }
    }));
  }
  return absl::OkStatus();
}

int64_t SliceKeys::Assign(int64_t key) {
  const uint32_t row = free_rows_.empty() ? static_cast<uint32_t>(rows_) : free_rows_.back();
  assigned_.emplace_back(key, row);
  if (free_rows_.empty()) {
    ++rows_;
  } else {
    free_rows_.pop_back();
  }
  return row;
}

absl::Status SliceKeys::Insert(Pause pause) {
  while (!assigned_.empty()) {
    const size_t rest = assigned_.size() - std::min(assigned_.size(), kKeysPerPause);
    const std::span some = std::span(assigned_).subspan(rest);
    for (const auto& [key, row] : some) map_.Prefetch(key);
    HOTROW_RETURN_IF_ERROR(Change(pause, [&] {
      for (const auto& [key, row] : some) map_.Insert(key, row);
    }));
    assigned_.resize(rest);
  }
  assigned_.shrink_to_fit();
  return absl::OkStatus();
}

void SliceKeys::Unassign() {
  for (; !assigned_.empty(); assigned_.pop_back()) free_rows_.push_back(assigned_.back().second);
}

absl::Status SliceKeys::Change(Pause pause, absl::FunctionRef<void()> change) {
  const MutexLock lock(mutex_);
  HOTROW_RETURN_IF_ERROR(pause([&] {
    change();
    return absl::OkStatus();
  }));
  UpdateSizes();
  return absl::OkStatus();
}

void SliceKeys::UpdateSizes() {
  size_ = map_.size();
  bytes_ = map_.bytes() + free_rows_.capacity() * sizeof(uint32_t);
}

}  // namespace hotrow
