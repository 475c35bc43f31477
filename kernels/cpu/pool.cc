// Items are pooled one after another, each with the loop that suits its bags. Only those loops are
// templates, on the precision and the tile's width (tile-inl.h). Means, weights and output types
// are handled at run time.

#include "kernels/cpu/pool.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "base/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pool.cc"
#include "hwy/foreach_target.h"  // Includes this file again for each instruction set.
#include "hwy/highway.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace hotrow::cpu::HWY_NAMESPACE {
namespace {

// What the loops of one call share.
struct Workspace {
  Workspace(std::span<const TableView> tables, std::span<const WorkItem> items)
      : stream(tables, items) {}

  OutputRow sums_row() { return {reinterpret_cast<std::byte*>(sums), OutputType::kFloat32}; }

  RowStream stream;

  // A row's sums, if they cannot be written in place. A vector may reach past the row's end.
  HWY_ALIGN float sums[kMaxDim + kLanes];
  HWY_ALIGN double totals[kMaxDim];  // Of a bag that has several blocks.
};

template <typename T>
HWY_INLINE bool EqualsPrevious(std::span<const T> values, size_t first, size_t count) {
  return std::memcmp(&values[first], &values[first - count], count * sizeof(T)) == 0;
}

// Whether a bag, whose rows start at `first`, has the same result as the one before. A ranking
// request repeats each user's bags for all of that user's candidates.
HWY_INLINE bool RepeatsPrevious(const WorkItem& item, size_t bag, size_t first) {
  const size_t length = item.lengths[bag];
  if (bag == 0 || length < 2) return false;
  // One branch settles nearly every case, so that it is predicted well even if bags are ragged.
  const size_t previous = first - item.lengths[bag - 1];
  const bool may_repeat = ((item.rows[first] ^ item.rows[previous]) |
                           (item.rows[first + 1] ^ item.rows[previous + 1])) == 0;
  return HWY_UNLIKELY(may_repeat) && first - previous == length &&
         EqualsPrevious(item.rows, first, length) &&
         (item.weights.empty() || EqualsPrevious(item.weights, first, length)) &&
         (item.divisors.empty() || EqualsPrevious(item.divisors, bag, 1));
}

// Whether each output row is one row of the table, which is not divided.
bool HasSingleRows(const WorkItem& item) {
  if (item.operation == Operation::kGather) return true;
  if (item.lengths.size() != item.rows.size()) return false;
  uint32_t others = 0;
  for (const uint32_t length : item.lengths) others |= length ^ 1;
  for (const uint32_t divisor : item.divisors) others |= divisor ^ 1;
  return others == 0;
}

HWY_INLINE const float* WeightsFrom(const WorkItem& item, size_t first) {
  return item.weights.empty() ? nullptr : item.weights.data() + first;
}

// Bags of one row are bound by the cost of each bag and by stores, so this loop does nothing else.
template <typename Summer>
HWY_NOINLINE void PoolSingleRows(RowFormat format, const WorkItem item, Workspace& workspace) {
  const Summer summer(format.dim, workspace.stream.no_row());
  const float factor = PowerOfTwo(format.exponent);
  const bool in_place = summer.CanWrite(item.output_type);
  for (size_t row = 0; row < item.rows.size();) {
    const size_t end = std::min(row + RowStream::kMaxTake, item.rows.size());
    for (const uintptr_t* next = workspace.stream.Take(end - row); row < end; ++row, ++next) {
      std::byte* out = item.output.Row(row);
      summer.Sum({next, WeightsFrom(item, row), 1, factor},
                 in_place ? OutputRow{out, item.output_type} : workspace.sums_row());
      if (!in_place) StoreRow({workspace.sums, format.dim}, item.output_type, out);
    }
  }
}

// Adds a block's sums to the totals of its bag.
HWY_NOINLINE void Accumulate(const float* sums, size_t dim, bool is_first, double* totals) {
  for (size_t i = 0; i < dim; ++i) totals[i] = (is_first ? 0.0 : totals[i]) + sums[i];
}

HWY_NOINLINE void StoreTotals(Workspace& workspace, size_t dim, OutputType type, std::byte* out) {
  if (type == OutputType::kFloat64) {
    std::memcpy(out, workspace.totals, dim * sizeof(double));
  } else {
    for (size_t i = 0; i < dim; ++i) workspace.sums[i] = static_cast<float>(workspace.totals[i]);
    StoreRow({workspace.sums, dim}, type, out);
  }
}

template <typename Summer>
HWY_NOINLINE void PoolBags(RowFormat format, const WorkItem item, Workspace& workspace) {
  const Summer summer(format.dim, workspace.stream.no_row());
  const float table_scale = PowerOfTwo(format.exponent);
  const bool writes_output = summer.CanWrite(item.output_type);
  for (size_t bag = 0, first = 0; bag < item.lengths.size(); first += item.lengths[bag++]) {
    const size_t length = item.lengths[bag];
    std::byte* out = item.output.Row(bag);
    if (RepeatsPrevious(item, bag, first)) {
      std::memcpy(out, item.output.Row(bag - 1), format.dim * SizeOf(item.output_type));
      workspace.stream.Skip(length);
      continue;
    }
    const float factor = item.factor(bag) * table_scale;
    const bool has_blocks = length > kBlockRows;
    const bool in_place = writes_output && !has_blocks;
    size_t done = 0;
    do {
      const size_t count = std::min(length - done, kBlockRows);
      summer.Sum({workspace.stream.Take(count), WeightsFrom(item, first + done), count, factor},
                 in_place ? OutputRow{out, item.output_type} : workspace.sums_row());
      if (has_blocks) Accumulate(workspace.sums, format.dim, done == 0, workspace.totals);
      done += count;
    } while (done < length);

    if (has_blocks) {
      StoreTotals(workspace, format.dim, item.output_type, out);
    } else if (!in_place) {
      StoreRow({workspace.sums, format.dim}, item.output_type, out);
    }
  }
}

// The loops for one precision and one width of tile.
struct Loops {
  using Loop = void (*)(RowFormat, WorkItem, Workspace&);

  Loop single_rows;
  Loop bags;
};

template <typename Summer>
constexpr Loops kLoopsOf = {PoolSingleRows<Summer>, PoolBags<Summer>};

// The most vector accumulators in a tile.
constexpr size_t kMaxSums = 16;

// Picks the widest tile that the row fills. A row of three quarters of a tile, such as one of dim
// 48 or 96, has a width of its own.
template <Precision kPrecision, size_t kLoads = kMaxSums / Planes(kPrecision)>
Loops ChooseLoops(RowFormat format) {
  constexpr size_t kColumnsPerLoad = kLanes * Planes(kPrecision);
  if (format.dim == kLoads * kColumnsPerLoad) return kLoopsOf<TileSummer<kPrecision, kLoads, true>>;
  if constexpr (kLoads >= 4) {
    if (format.dim == kLoads / 4 * 3 * kColumnsPerLoad)
      return kLoopsOf<TileSummer<kPrecision, kLoads / 4 * 3, true>>;
  }
  if constexpr (kLoads > 1) {
    if (format.units() < kLoads * kLanes) return ChooseLoops<kPrecision, kLoads / 2>(format);
  }
  return kLoopsOf<TileSummer<kPrecision, kLoads, false>>;
}

// In the order of Precision.
constexpr std::array kChooseLoops = {ChooseLoops<Precision::kFp32>, ChooseLoops<Precision::kFp16>,
                                     ChooseLoops<Precision::kBf16>, ChooseLoops<Precision::kFp8>,
                                     ChooseLoops<Precision::kInt8>, ChooseLoops<Precision::kInt4>,
                                     ChooseLoops<Precision::kInt2>};

Loops LoopsFor(RowFormat format) {
  return kChooseLoops[static_cast<size_t>(format.precision)](format);
}

// The loops prefetch ahead of themselves, which leaves out the very first rows.
void PrefetchFirstRows(RowFormat format, RowStream& stream) {
  const size_t rows = kFarLines / CeilDiv(format.size(), kCacheLine);
  for (const uintptr_t row : std::span(stream.Peek(0), rows)) Prefetch<kIntoL2>(row, format.size());
}

}  // namespace

void PoolItems(std::span<const TableView> tables, std::span<const WorkItem> items) {
  if (items.empty()) return;
  Workspace workspace(tables, items);
  RowFormat format = tables[items[0].table].format;
  Loops loops = LoopsFor(format);
  PrefetchFirstRows(format, workspace.stream);
  for (const WorkItem& item : items) {
    if (format != tables[item.table].format) {
      format = tables[item.table].format;
      loops = LoopsFor(format);
    }
    (HasSingleRows(item) ? loops.single_rows : loops.bags)(format, item, workspace);
  }
}

const char* TargetName() {
  return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}

}  // namespace hotrow::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hotrow::cpu {

HWY_EXPORT(PoolItems);
HWY_EXPORT(TargetName);

void Pool(std::span<const TableView> tables, std::span<const WorkItem> items) {
  HWY_DYNAMIC_DISPATCH(PoolItems)(tables, items);
}

std::string_view InstructionSet() { return HWY_DYNAMIC_DISPATCH(TargetName)(); }

}  // namespace hotrow::cpu
#endif
