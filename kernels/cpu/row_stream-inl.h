// The addresses of all the rows that a list of items reads, in order. A kernel can look ahead in it
// without regard for where an item ends, so small items are prefetched as well as large ones.
// Highway compiles this header once for each instruction set. Not thread-safe.

#if defined(HOTROW_KERNELS_CPU_ROW_STREAM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef HOTROW_KERNELS_CPU_ROW_STREAM_INL_H_
#undef HOTROW_KERNELS_CPU_ROW_STREAM_INL_H_
#else
#define HOTROW_KERNELS_CPU_ROW_STREAM_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "base/spans.h"
#include "hwy/highway.h"
#include "kernels/work_item.h"

HWY_BEFORE_NAMESPACE();
namespace hotrow::cpu::HWY_NAMESPACE {

// The locality hints of __builtin_prefetch().
inline constexpr int kIntoL1 = 3;
inline constexpr int kIntoL2 = 2;

HWY_INLINE const std::byte* At(uintptr_t address) {
  return reinterpret_cast<const std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

class RowStream {
 public:
  static constexpr size_t kMaxTake = kBlockRows;
  static constexpr size_t kLookahead = 96;

  RowStream(std::span<const TableView> tables, std::span<const WorkItem> items)
      : tables_(tables), items_(items) {}
  RowStream(const RowStream&) = delete;

  // The address that stands for padding, and for rows after the last. It is of mapped memory, since
  // prefetching any other costs a page walk every time.
  uintptr_t no_row() const { return reinterpret_cast<uintptr_t>(buffer_); }

  // Returns the next `count` addresses, which must be at most kMaxTake. They and the kLookahead
  // that follow may be read until the next call.
  HWY_INLINE const uintptr_t* Peek(size_t count) {
    if (HWY_UNLIKELY(next_ + count + kLookahead > end_)) Refill();
    return buffer_ + next_;
  }
  HWY_INLINE const uintptr_t* Take(size_t count) {
    const uintptr_t* addresses = Peek(count);
    next_ += count;
    return addresses;
  }

  // Passes over any number of rows.
  void Skip(size_t count) {
    const size_t buffered = std::min(count, end_ - next_);
    next_ += buffered;
    for (count -= buffered; count > 0 && HasRows();)
      count -= TakeFront(rows_, std::min(count, rows_.size())).size();
  }

 private:
  // A refill is short, so that prefetches are still under way when it ends.
  static constexpr size_t kRefill = 48;
  static constexpr size_t kCapacity = 1024;
  static_assert(kMaxTake + kLookahead + kRefill <= kCapacity);

  bool HasRows() {
    while (rows_.empty() && !items_.empty()) {
      const WorkItem& item = TakeFront(items_, 1)[0];
      rows_ = item.rows;
      table_ = item.table;
    }
    return !rows_.empty();
  }

  // A prefetch that misses the TLB holds up the instructions behind it, so a CPU walks only as many
  // pages at once as there are prefetches in its reorder buffer. Integer rows take so many
  // instructions to add that their kernels' prefetches are too far apart for that. So their first
  // lines are also prefetched here, close together. For float rows that costs more than it gains.
  HWY_NOINLINE void Refill() {
    constexpr size_t kAhead = kMaxTake + kLookahead + kRefill;
    if (next_ + kAhead > kCapacity) {
      std::shift_left(buffer_, buffer_ + end_, static_cast<ptrdiff_t>(next_));
      end_ -= std::exchange(next_, 0);
    }
    uintptr_t* out = buffer_ + end_;
    end_ = next_ + kAhead;
    uintptr_t* const full = buffer_ + end_;
    const uintptr_t padding = no_row();
    while (out < full && HasRows()) {
      const uintptr_t base = tables_[table_].base;
      const size_t stride = tables_[table_].stride;
      const bool prefetch_now = IsInteger(tables_[table_].format.precision);
      for (const int64_t row : TakeFront(rows_, std::min<size_t>(full - out, rows_.size()))) {
        *out = row == kPadding ? padding : base + static_cast<size_t>(row) * stride;
        if (prefetch_now) __builtin_prefetch(At(*out), 0, kIntoL2);
        ++out;
      }
    }
    std::fill(out, full, padding);
  }

  const std::span<const TableView> tables_;
  std::span<const WorkItem> items_;  // Those that have not been reached.
  std::span<const int64_t> rows_;    // What is left of the item that was reached last.
  uint32_t table_ = 0;
  size_t next_ = 0;
  size_t end_ = 0;
  uintptr_t buffer_[kCapacity];
};

}  // namespace hotrow::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
