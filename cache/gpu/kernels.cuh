// The GPU cache's three kernels, which run before the pooling kernel. They need no sort, no lock,
// no memory fence and no synchronisation with the host.
//
// Probe() replaces the row number of each hit with the address of its slot, and pins the row.
// Claim() finds slots for the misses. A miss that gets none is given the row's address in host
// memory, which is slower to read but still correct. Fill() copies each claimed row from host
// memory, once.
//
// The host must order the batches of one cache in two ways. A batch's Probe() starts after the
// Claim() of every earlier batch has ended, so only one kernel at a time uses the directory. Its
// pooling starts after their Fill() has ended, since it may have hit their rows. Everything else
// may overlap, so Fill(), which waits for the bus, keeps no other batch from the directory.

#pragma once

#include <algorithm>
#include <cstdint>

#include "cache/gpu/launch.h"
#include "cache/gpu/row_places.cuh"
#include "kernels/gpu/common.cuh"

namespace hotrow::gpu {

// The `Batch` parameter of cache::Directory for a GPU, where one batch at a time uses it.
struct KernelBatch {
  static constexpr uint64_t kClaimFlags = 0;  // No thread reads a slot until Fill() has ended.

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

// Between Probe() and Claim(), a missed row number is encoded as a value below kPadding, which
// cannot be an address. This function both encodes and decodes.
constexpr int64_t FlipMiss(int64_t entry) { return kPadding - 1 - entry; }

HOTROW_DEVICE void Probe(const CacheLaunch& launch) {
  WithItem(launch.map, [&](const CacheItem& item, uint32_t n) {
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

HOTROW_DEVICE void Claim(const CacheLaunch& launch) {
  WithItem(launch.map, [&](const CacheItem& item, uint32_t n) {
    const int64_t entry = n < item.count ? Load(item.entries + n) : kPadding;
    const bool missed = entry < kPadding;
    cache::Claim claim{cache::Claim::kPresent};
    uintptr_t host_row = 0;
    if (missed) {
      const cache::Directory directory(item.cache, KernelBatch{launch.epoch});
      claim = directory.Admit(directory.Locate(FlipMiss(entry)), launch.oldest_epoch);
      host_row = AddressOf(item.host_rows, n, FlipMiss(entry), item.cache.stride);
      const bool rejected = claim.kind == cache::Claim::kRejected;
      Store(item.entries + n,
            static_cast<int64_t>(rejected ? host_row : item.cache.RowAt(claim.slot)));
    }

    const auto count_votes = [&](bool vote) { return CountVotes(vote, launch.warp_width); };
    const VoteCount writers = count_votes(claim.must_write());
    RowCopies* copies = launch.copies + BlockIndex();
    if (claim.must_write())
      Store(&copies->rows[writers.before], RowCopy{host_row, item.cache.RowAt(claim.slot)});

    const cache::Counts counts{
        .table = item.table,
        .hits = count_votes(entry > kPadding).total,
        .misses = count_votes(missed).total,
        .fetched_rows = count_votes(claim.kind != cache::Claim::kPresent).total,
        .evictions = count_votes(claim.kind == cache::Claim::kEviction).total};
    if (ThreadIndex() != 0) return;
    Store(&copies->count, writers.total);
    Store(&copies->stride, item.cache.stride);
    Store(launch.counts + BlockIndex(), counts);
  });
}

// The words of all the rows are divided among the block's threads, so short rows leave no lane
// idle, and each thread has several loads on the bus at once.
HOTROW_DEVICE void CopyWideRows(const RowCopy* rows, uint32_t count, uint32_t words) {
  constexpr uint32_t kLoadsInFlight = 4;
  HOTROW_DO_NOT_UNROLL
  for (uint32_t first = ThreadIndex(); first < count * words;
       first += kLoadsInFlight * kBlockThreads) {
    const auto word_of = [&](uint32_t i) { return first + i * kBlockThreads; };
    RowCopy copies[kLoadsInFlight];
    HOTROW_UNROLL
    for (uint32_t i = 0; i < kLoadsInFlight; ++i) {
      copies[i] = Load(rows + std::min(word_of(i) / words, count - 1));
    }
    Words<4> values[kLoadsInFlight];
    HOTROW_UNROLL
    for (uint32_t i = 0; i < kLoadsInFlight; ++i) {
      values[i] = LoadOrZero(word_of(i) < count * words,
                             At<const Words<4>>(copies[i].from) + word_of(i) % words);
    }
    HOTROW_UNROLL
    for (uint32_t i = 0; i < kLoadsInFlight; ++i) {
      if (word_of(i) < count * words)
        Store(At<Words<4>>(copies[i].to) + word_of(i) % words, values[i]);
    }
  }
}

// A narrow row is one word, of 1, 2, 4 or 8 bytes.
template <typename Word>
HOTROW_DEVICE void CopyNarrowRow(RowCopy row) {
  Store(At<Word>(row.to), Load(At<const Word>(row.from)));
}

HOTROW_DEVICE void Fill(const CacheLaunch& launch) {
  if (BlockIndex() >= launch.map.blocks) return;
  const RowCopies* copies = launch.copies + BlockIndex();
  const uint32_t count = Load(&copies->count);
  const uint32_t stride = Load(&copies->stride);
  if (stride >= sizeof(Words<4>)) return CopyWideRows(copies->rows, count, WordsInRow(stride));
  if (ThreadIndex() >= count) return;
  const RowCopy row = Load(&copies->rows[ThreadIndex()]);
  if (stride == 1) CopyNarrowRow<uint8_t>(row);
  if (stride == 2) CopyNarrowRow<uint16_t>(row);
  if (stride == 4) CopyNarrowRow<uint32_t>(row);
  if (stride == 8) CopyNarrowRow<uint64_t>(row);
}

}  // namespace hotrow::gpu
