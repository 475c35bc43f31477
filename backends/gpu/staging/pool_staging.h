// Turns a batch's work items into the pooling kernel's input (kernels/gpu/launch.h). Not
// thread-safe. It is reused, so that its vectors keep their capacity from one batch to the next.
//
// Items of one table that differ only in their bags and their output's address are merged, whatever
// requests they came from. So many small requests fill the GPU's warps as one large one does.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/gpu/staging/arena.h"
#include "backends/gpu/staging/output_layout.h"
#include "cache/cache_storage.h"
#include "kernels/gpu/launch.h"
#include "kernels/work_item.h"

namespace hotrow::gpu {

class PoolStaging {
 public:
  // Starts a new batch. `cache` is null if no table is cached. The arguments must stay valid until
  // Write() has returned.
  void Plan(std::span<const TableView> tables, std::span<const WorkItem> items,
            const cache::CacheStorage* cache, const OutputLayout& output);

  size_t rows() const { return rows_; }
  size_t bounce_bytes() const { return bounce_bytes_; }

  // The most bytes of the arena that Write() takes.
  size_t max_bytes() const { return max_bytes_; }

  // Fills `rows` with the row numbers of all the items. Those of a run of items of one table are
  // where they would be if the items' were concatenated, though not always in that order.
  PoolLaunch Write(Array<int64_t> rows, Arena& arena, OutputLayout& output);

 private:
  // Items that are merged. Those in [first_item, end_item) that are of another kind are skipped.
  struct Group {
    uint32_t table;
    uint32_t kind;
    size_t first_item;
    size_t end_item = 0;
    size_t rows = 0;
    size_t bags = 0;
  };

  // The method for a group, unless it turns out to be a gather.
  Method SumMethodOf(const Group& group) const;

  void WriteGroup(const Group& group, Array<int64_t> rows, Arena& arena, OutputLayout& output);

  std::span<const TableView> tables_;
  std::span<const WorkItem> items_;
  const cache::CacheStorage* cache_ = nullptr;

  std::vector<Group> groups_;
  size_t rows_ = 0;
  size_t bounce_bytes_ = 0;
  size_t max_bytes_ = 0;

  std::vector<Bag> unsorted_;
  std::vector<PoolBlock> blocks_;
};

}  // namespace hotrow::gpu
