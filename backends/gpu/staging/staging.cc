#include "backends/gpu/staging/staging.h"

#include <bit>
#include <cassert>

#include "base/bits.h"
#include "cache/runs.h"
#include "kernels/cpu/permute.h"

namespace hotrow::gpu {
namespace {

// It copies the widest words that the addresses, the strides and the rows' length allow.
PermuteItem PermuteItemOf(DeviceColumns from, DeviceColumns to, const ColumnCopy& copy) {
  const size_t all = from.address | from.stride | to.address | to.stride | copy.row_bytes;
  uint32_t word_bytes = all % 4 == 0 ? 4 : 2;
  if (all % 16 == 0) word_bytes = 16;
  return {.from = from.address,
          .to = to.address,
          .from_stride = static_cast<uint32_t>(from.stride),
          .to_stride = static_cast<uint32_t>(to.stride),
          .rows = static_cast<uint32_t>(copy.rows),
          .row_words = static_cast<uint32_t>(copy.row_bytes / word_bytes),
          .word_bytes = word_bytes};
}

size_t ThreadsOf(const PermuteItem& item) { return size_t{item.rows} * item.row_words; }

}  // namespace

void Staging::Plan(const StagingInput& input) {
  input_ = input;
  output_.Reset();
  pool_.Plan(input.tables, input.items, input.cache_storage, output_);

  cache_ = {};
  size_t address_bytes = 0;
  if (input.cache_storage != nullptr) {
    cache::ForEachRun(*input.cache_storage, input.items, [&](const cache::Run& run) {
      cache_.Add(run.rows);
      if (input.slabs[run.table].has_grown()) address_bytes += Arena::BytesFor<uintptr_t>(run.rows);
    });
  }

  permute_ = {};
  permute_items_.clear();
  for (const ColumnCopy& copy : input.copies) {
    if (!GpuMakes(copy)) continue;
    permute_items_.push_back(PermuteItemOf(output_.Locate(copy.from, input.copies_on_device),
                                           output_.Locate(copy.to, input.copies_on_device), copy));
    permute_.Add(ThreadsOf(permute_items_.back()));
  }

  input_bytes_ = RoundUp(Arena::BytesFor<int64_t>(pool_.rows()) + pool_.max_bytes() +
                             cache_.bytes() + address_bytes + permute_.bytes(),
                         kAlignment);
}

StagedBatch Staging::Write(const Memory& host, uintptr_t device) {
  const Memory counts = host.Slice(input_bytes_, CountsBytes());
  counts_ = reinterpret_cast<const cache::Counts*>(counts.host);
  output_.SetBounceBuffer(host.Slice(input_bytes_ + counts.bytes, pool_.bounce_bytes()));

  Arena arena(host.host, device);
  const Array<int64_t> rows = arena.Take<int64_t>(pool_.rows());
  const PoolLaunch pool = pool_.Write(rows, arena, output_);
  LocateInSlabs(rows.host);
  const CacheLaunch cache{.map = WriteCacheItems(arena, rows),
                          .copies = std::bit_cast<RowCopies*>(device + input_bytes_),
                          .counts = std::bit_cast<cache::Counts*>(counts.device)};

  BlockMapBuilder permute(arena, permute_);
  for (const PermuteItem& item : permute_items_) permute.Add(item, ThreadsOf(item));
  for (const ColumnCopy& copy : input_.copies) {
    if (!GpuMakes(copy)) output_.CopyOnHost(copy);
  }
  assert(arena.used() <= input_bytes_);
  return {cache, pool, permute.map(), arena.used()};
}

std::vector<cache::Counts> Staging::Deliver() const {
  cpu::Permute(output_.host_copies());
  return {counts_, counts_ + cache_.blocks};
}

bool Staging::GpuMakes(const ColumnCopy& copy) const {
  return input_.copies_on_device || (output_.IsPinned(copy.from) && output_.IsPinned(copy.to));
}

void Staging::LocateInSlabs(int64_t* rows) const {
  if (input_.slabs.empty()) return;
  for (const WorkItem& item : input_.items) {
    const TableSlabs& table = input_.slabs[item.table];
    const bool is_cached =
        input_.cache_storage != nullptr && input_.cache_storage->Holds(item.table);
    if (table.has_grown() && !is_cached)
      table.Locate({rows, item.rows.size()}, reinterpret_cast<uintptr_t*>(rows));
    rows += item.rows.size();
  }
}

BlockMap<CacheItem> Staging::WriteCacheItems(Arena& arena, Array<int64_t> rows) const {
  BlockMapBuilder builder(arena, cache_);
  if (input_.cache_storage == nullptr) return builder.map();
  cache::ForEachRun(*input_.cache_storage, input_.items, [&](const cache::Run& run) {
    builder.Add({.cache = input_.cache_storage->ViewOf(run.table, run.rows),
                 .host_rows = PlacesOf({rows.host + run.first_row, run.rows},
                                       input_.slabs[run.table], arena),
                 .entries = rows.device + run.first_row,
                 .count = static_cast<uint32_t>(run.rows),
                 .table = run.table},
                run.rows);
  });
  return builder.map();
}

}  // namespace hotrow::gpu
