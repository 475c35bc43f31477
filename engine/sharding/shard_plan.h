// Decides which rank holds which slice of each table. The same planner spreads a model over shards,
// and one shard's slices over its devices, so a rank is either a shard or a device. The plan is a
// pure function of the tables' shapes, so shards agree on it without talking to each other.
// docs/sharding.md gives the rules. Immutable.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/table_layout.h"
#include "tables/slice.h"
#include "tables/table_source.h"

namespace hotrow {

inline constexpr size_t kMaxShards = 1024;

// What the planner needs to know about a table.
struct TableShape {
  static TableShape Of(const TableSource& table);

  uint64_t bytes() const { return rows * format.stride(); }

  uint64_t rows = 0;
  RowFormat format;
  Sharding sharding = Sharding::kAuto;
  double expected_ids = 1;  // Ids per sample.
  Tier tier = Tier::kFast;
  uint32_t key_step = 0;  // See ShardPlan::Table.
};

// A slice that a rank holds. A rank holds at most one slice of each table.
struct HeldSlice {
  uint32_t table;
  Slice slice;
};

class ShardPlan {
 public:
  // One slice of a table, and where it is.
  struct Part {
    uint32_t rank;
    uint32_t position;  // In HeldBy(rank).
    Slice slice;
  };

  // In a table that is split by row, row r is row r / n of part r % n, where n is the number of
  // parts. Key k is in part HashOfKey(k) / key_step % n. A replicated table has a part for each
  // rank, in order.
  struct Table {
    Sharding sharding;  // Never kAuto.
    uint32_t dim;
    std::vector<Part> parts;

    // 0 unless the table is keyed. Otherwise, how many ways it was split by key before this plan.
    uint32_t key_step = 0;
  };

  ShardPlan() = default;
  ShardPlan(std::span<const TableShape> tables, size_t ranks);

  size_t ranks() const { return held_.size(); }
  std::span<const Table> tables() const { return tables_; }
  std::span<const HeldSlice> HeldBy(size_t rank) const { return held_[rank]; }

 private:
  std::vector<Table> tables_;
  std::vector<std::vector<HeldSlice>> held_;  // For each rank, in table order.
};

}  // namespace hotrow
