// The keys of one slice of a keyed table, and which of the slice's rows each one has.
//
// Batches read map() and fallback() with no lock. One thread at a time applies deltas, and changes
// what batches read only inside a Pause. So a row is free for another key as soon as its own has
// been erased: every batch that could have found it has ended.
//
// A delta is applied in three steps: Reserve() for all that it will add, Erase(), and then Insert()
// once the rows that Assign() gave out have been written. Until then no lookup can reach those
// rows.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/threads/mutex.h"
#include "base/threads/pause.h"
#include "tables/id_map.h"
#include "tables/keys/key_map.h"
#include "tables/table_source.h"

namespace hotrow {

// How a delta changes the number of a slice's keys and free rows.
struct KeyChanges {
  uint64_t inserted = 0;
  uint64_t erased = 0;
  uint64_t freed_rows = 0;
};

class SliceKeys {
 public:
  // The row that unknown keys get under `unknown_ids: first_row` or `last_row`. Every slice has its
  // own copy, which is never freed. It follows the key that it has in the version's base.
  struct Fallback {
    int64_t key;
    int64_t row;
  };

  // About how many bytes Load() keeps.
  static size_t Estimate(const TableSource& slice);

  // Reads the keys that `slice` owns, and narrows it to their rows. If the rows are to be served
  // from their file, they keep their numbers, and none of them is ever given to another key.
  static absl::StatusOr<std::unique_ptr<SliceKeys>> Load(TableSource& slice, const IdMap& id_map,
                                                         bool stays_in_file);

  const KeyMap& map() const { return map_; }
  const std::optional<Fallback>& fallback() const { return fallback_; }

  // Any thread may call these at any time.
  uint64_t size() const { return size_; }
  size_t bytes() const { return bytes_; }
  uint64_t loaded_rows() const { return loaded_rows_; }
  uint64_t rows() const { return rows_; }  // All that have been in use.

  // If a delta is being applied, this may miss some keys or give them twice.
  void ForEach(absl::FunctionRef<void(int64_t key, int64_t row)> visit) const;

  // The rest is for the thread that applies deltas.

  bool IsReusable(int64_t row) const {
    return std::cmp_greater_equal(row, first_reusable_row_) &&
           (!fallback_ || row != fallback_->row);
  }

  // The rows that the slice needs, and the memory that Reserve() allocates.
  uint64_t RowsAfter(const KeyChanges& changes) const;
  size_t GrowthFor(const KeyChanges& changes) const;

  absl::Status Reserve(const KeyChanges& changes, Pause pause);

  // The keys must be distinct. Those that are absent are passed over.
  absl::Status Erase(std::span<const int64_t> keys, Pause pause);

  // Returns a free row for a key that is absent.
  int64_t Assign(int64_t key);

  // Inserts the keys that have been assigned rows.
  absl::Status Insert(Pause pause);

  // Frees their rows instead, after a failure.
  void Unassign();

 private:
  SliceKeys(KeyMap map, uint64_t rows, uint64_t first_reusable_row)
      : map_(std::move(map)),
        loaded_rows_(rows),
        first_reusable_row_(first_reusable_row),
        rows_(rows) {}

  // The capacity of the larger map that the changes need, if they do.
  std::optional<uint64_t> CapacityFor(const KeyChanges& changes) const;

  // Makes changes 0 to `count` - 1 to `map_`, in as many pauses as that takes.
  absl::Status Change(size_t count, Pause pause, absl::FunctionRef<void(size_t)> change);
  void UpdateSizes();

  KeyMap map_;
  std::optional<Fallback> fallback_;
  const uint64_t loaded_rows_;
  const uint64_t first_reusable_row_;
  std::vector<uint32_t> free_rows_;
  std::vector<std::pair<int64_t, uint32_t>> assigned_;  // Keys, and their rows.
  std::atomic<uint64_t> rows_;
  std::atomic<uint64_t> size_ = 0;
  std::atomic<size_t> bytes_ = 0;

  // Keeps ForEach() apart from changes. It is taken before a pause, so requests never wait for it.
  mutable Mutex mutex_;
};

// One for each of a device's slices, which is null unless its table is keyed.
using KeysOfSlices = std::span<const std::unique_ptr<SliceKeys>>;

}  // namespace hotrow
