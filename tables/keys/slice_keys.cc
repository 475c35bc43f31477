#include "tables/keys/slice_keys.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "base/clock.h"
#include "base/spans.h"
#include "base/status.h"
#include "base/threads/priority.h"

namespace hotrow {
namespace {

// Keys are looked up this many at a time before a pause, so that it does not wait for memory.
constexpr size_t kKeysAtATime = 2048;

// A map is loaded with a little room, and grows by a third.
uint64_t CapacityToLoad(uint64_t keys) { return keys + keys / 4; }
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
  const Slice owner = slice.slice();  // Narrowing the slice changes this.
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
  constexpr size_t kKeysPerLock = 65'536;
  const size_t parts = size() / kKeysPerLock + 1;
  std::vector<std::pair<int64_t, int64_t>> some;
  for (size_t part = 0; part < parts; ++part, some.clear()) {
    {
      const MutexLock lock(mutex_);
      map_.ForEach([&](int64_t key, int64_t row) { some.emplace_back(key, row); }, part, parts);
    }
    for (const auto& [key, row] : some) visit(key, row);
  }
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
  return Change(1, pause, [&](size_t) { std::swap(map_, other); });
}

absl::Status SliceKeys::Erase(std::span<const int64_t> keys, Pause pause) {
  while (!keys.empty()) {
    const std::span some = TakeFront(keys, std::min(keys.size(), kKeysAtATime));
    std::vector rows(some.begin(), some.end());
    map_.FindAll(rows);
    const auto erase = [&](size_t i) {
      if (rows[i] == KeyMap::kAbsent) return;
      map_.Erase(some[i]);
      if (IsReusable(rows[i])) free_rows_.push_back(static_cast<uint32_t>(rows[i]));
    };
    HOTROW_RETURN_IF_ERROR(Change(some.size(), pause, erase));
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

// The oldest go first, so that Unassign() can undo the rest in reverse.
absl::Status SliceKeys::Insert(Pause pause) {
  size_t inserted = 0;
  const absl::Cleanup forget_inserted = [&] {
    assigned_.erase(assigned_.begin(), assigned_.begin() + static_cast<ptrdiff_t>(inserted));
    assigned_.shrink_to_fit();  // A model may have very many slices.
  };
  const auto insert = [&](size_t) {
    const auto [key, row] = assigned_[inserted++];
    map_.Insert(key, row);
  };
  while (inserted < assigned_.size()) {
    std::vector<int64_t> keys(std::min(assigned_.size() - inserted, kKeysAtATime));
    for (size_t i = 0; i < keys.size(); ++i) keys[i] = assigned_[inserted + i].first;
    map_.FindAll(keys);
    HOTROW_RETURN_IF_ERROR(Change(keys.size(), pause, insert));
  }
  return absl::OkStatus();
}

// It allocates nothing, since only rows that came from `free_rows_` go back there.
void SliceKeys::Unassign() {
  for (; !assigned_.empty(); assigned_.pop_back()) {
    const uint32_t row = assigned_.back().second;
    if (row + uint64_t{1} == rows_ && row >= loaded_rows_) {
      --rows_;
    } else {
      free_rows_.push_back(row);
    }
  }
}

// A pause is very short, unless it took long to get. Then the device is busy, requests have waited
// for that long already, and short pauses would let the delta make little progress.
absl::Status SliceKeys::Change(size_t count, Pause pause, absl::FunctionRef<void(size_t)> change) {
  constexpr Duration kShortPause = std::chrono::microseconds(20);
  constexpr size_t kChangesPerStep = 64;
  const MutexLock lock(mutex_);
  for (size_t next = 0; next < count;) {
    GiveWay();
    const TimePoint asked = SystemClock().Now();
    const auto run = [&] {
      const TimePoint began = SystemClock().Now();
      const TimePoint end = began + std::max(kShortPause, began - asked);
      do {
        change(next++);
      } while (next < count && (next % kChangesPerStep != 0 || SystemClock().Now() < end));
      return absl::OkStatus();
    };
    HOTROW_RETURN_IF_ERROR(pause(run));
    UpdateSizes();
  }
  return absl::OkStatus();
}

void SliceKeys::UpdateSizes() {
  size_ = map_.size();
  bytes_ = map_.bytes() + free_rows_.capacity() * sizeof(uint32_t);
}

}  // namespace hotrow
