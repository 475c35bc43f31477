// The GPU cache's two kernels, which run before the pooling kernel. They need no sort, no lock and
// no synchronisation with the host.
//
// Probe() replaces the row number of each hit with the address of its slot, and pins the row.
// Fill() claims slots for the misses, and copies each distinct row from host memory once. A miss
// that gets no slot is given the row's address in host memory, which is slower to read but still
// correct. All of a cache's kernels must run on one stream, so that a batch has been pooled before
// the next batch can evict anything.

#pragma once

#include <cstdint>

#include "cache/gpu/launch.h"
#include "kernels/gpu/common.cuh"

namespace hotrow::gpu {

// The `Batch` parameter of cache::Directory for a GPU, which runs one batch's kernels at a time.
struct KernelBatch {
  static constexpr uint64_t kClaimFlags = 0;  // No thread reads a slot before the next launch.

  static HOTROW_DEVICE uint64_t Peek(const uint64_t* word) { return gpu::Load(word); }
  static HOTROW_DEVICE uint64_t Load(const uint64_t* word) { return LoadFresh(word); }
  static HOTROW_DEVICE bool CompareExchange(uint64_t* word, uint64_t& seen, uint64_t desired) {
    const uint64_t expected = seen;
    seen = CompareAndSwap(word, expected, desired);
    return seen == expected;
  }
  static HOTROW_DEVICE uint32_t Find(const uint64_t* set, uint32_t tag) {
    return cache::FindTag<KernelBatch>(set, tag);
  }
  HOTROW_DEVICE uint64_t CurrentEpoch() const { return epoch; }

  uint64_t epoch;
};

// Between the two kernels, a missed row number is encoded as a value below kPadding, which cannot
// be an address. This function both encodes and decodes.
constexpr int64_t FlipMiss(int64_t entry) { return kPadding - 1 - entry; }

HOTROW_DEVICE void Probe(const CacheLaunch& launch) {
  WithItem(launch.map, BlockIndex(), [&](const CacheItem& item, uint32_t n) {
    const int64_t row = n < item.count ? Load(item.entries + n) : kPadding;
    if (row == kPadding) return;
    const cache::Directory directory(item.cache, KernelBatch{launch.epoch});
    const uint64_t slot = directory.Probe(directory.Locate(row));
    Store(item.entries + n,
          slot == cache::kNoSlot ? FlipMiss(row) : static_cast<int64_t>(item.cache.RowAt(slot)));
  });
}

// The number of a block's threads that voted true, in total and among those before this thread.
struct VoteCount {
  uint32_t total;
  uint32_t before;
};

// Every thread of the block must call it.
HOTROW_DEVICE VoteCount CountVotes(bool vote, uint32_t warp_width) {
  struct PerWarp {
    uint32_t votes[kBlockThreads / 32];
  };
  PerWarp& shared = BlockShared<PerWarp>();
  const uint32_t warp = ThreadIndex() / warp_width;
  const uint32_t lane = ThreadIndex() % warp_width;
  const uint64_t votes = Ballot(vote);
  if (lane == 0) shared.votes[warp] = CountOnes(votes);
  SyncBlock();
  VoteCount count{0, CountOnes(votes & ((uint64_t{1} << lane) - 1))};
  for (uint32_t other = 0; other < kBlockThreads / warp_width; ++other) {
    count.total += shared.votes[other];
    count.before += other < warp ? shared.votes[other] : 0;
  }
  SyncBlock();
  return count;
}

// The source and destination of each row that a block's threads have claimed a slot for.
struct RowCopies {
  uintptr_t from[kBlockThreads];
  uintptr_t to[kBlockThreads];
};

// The words of all the rows are divided among the block's threads, so short rows leave no lane
// idle.
template <typename Word>
HOTROW_DEVICE void CopyRows(const RowCopies& copies, uint32_t rows, uint32_t stride) {
  const auto words = static_cast<uint32_t>(stride / sizeof(Word));
  for (uint32_t i = ThreadIndex(); i < rows * words; i += kBlockThreads) {
    Store(At<Word>(copies.to[i / words]) + i % words,
          Load(At<const Word>(copies.from[i / words]) + i % words));
  }
}

HOTROW_DEVICE void Fill(const CacheLaunch& launch) {
  WithItem(launch.map, BlockIndex(), [&](const CacheItem& item, uint32_t n) {
    const int64_t entry = n < item.count ? Load(item.entries + n) : kPadding;
    const bool missed = entry < kPadding;
    cache::Claim claim{cache::Claim::kPresent};
    uintptr_t host_row = 0;
    if (missed) {
      const cache::Directory directory(item.cache, KernelBatch{launch.epoch});
      claim = directory.Admit(directory.Locate(FlipMiss(entry)), launch.epoch);
      host_row = item.host_rows + static_cast<uintptr_t>(FlipMiss(entry)) * item.cache.stride;
      const bool rejected = claim.kind == cache::Claim::kRejected;
      Store(item.entries + n,
            static_cast<int64_t>(rejected ? host_row : item.cache.RowAt(claim.slot)));
    }

    const auto count_votes = [&](bool vote) { return CountVotes(vote, launch.warp_width); };
    const VoteCount writers = count_votes(claim.must_write());
    RowCopies& copies = BlockShared<RowCopies>();
    if (claim.must_write()) {
      copies.from[writers.before] = host_row;
      copies.to[writers.before] = item.cache.RowAt(claim.slot);
    }
    SyncBlock();
    if (item.cache.stride % sizeof(Chunk) == 0) {
      CopyRows<Chunk>(copies, writers.total, item.cache.stride);
    } else {
      CopyRows<uint8_t>(copies, writers.total, item.cache.stride);
    }

    const cache::Counts counts{
        .table = item.table,
        .hits = count_votes(entry > kPadding).total,
        .misses = count_votes(missed).total,
        .fetched_rows = count_votes(claim.kind != cache::Claim::kPresent).total,
        .evictions = count_votes(claim.kind == cache::Claim::kEviction).total};
    if (ThreadIndex() == 0) Store(launch.counts + BlockIndex(), counts);
  });
}

}  // namespace hotrow::gpu
