#include "loadtest/benchmarks/touch.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <future>

#include "base/bits.h"
#include "base/status.h"

namespace hotrow::loadtest {
namespace {

template <int kLevel>
uint64_t TouchRowsAs(const std::byte* table, RowFormat format, std::span<const int64_t> rows,
                     size_t lines) {
  const size_t size = format.size();
  const size_t stride = format.stride();
  const size_t ahead = CeilDiv(lines, CeilDiv(size, kCacheLine));
  uint64_t sum = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::byte* row = table + rows[i] * stride;
    const std::byte* coming = table + rows[std::min(i + ahead, rows.size() - 1)] * stride;
    for (size_t offset = 0; offset < size; offset += kCacheLine) {
      if (kLevel >= 0) __builtin_prefetch(coming + offset, 0, kLevel < 0 ? 0 : kLevel);
      sum += std::to_integer<uint64_t>(row[offset]);
    }
    if (kLevel >= 0) __builtin_prefetch(coming + size - 1, 0, kLevel < 0 ? 0 : kLevel);
    sum += std::to_integer<uint64_t>(row[size - 1]);
  }
  return sum;
}
uint64_t TouchRows(const std::byte* table, RowFormat format, std::span<const int64_t> rows) {
  const int level = getenv("TL") ? atoi(getenv("TL")) : 3;
  const size_t lines = getenv("TA") ? atoi(getenv("TA")) : 64;
  if (level == 3) return TouchRowsAs<3>(table, format, rows, lines);
  if (level == 2) return TouchRowsAs<2>(table, format, rows, lines);
  if (level == 0) return TouchRowsAs<0>(table, format, rows, lines);
  return TouchRowsAs<-1>(table, format, rows, lines);
}

}  // namespace

absl::StatusOr<TouchOnly> TouchOnly::Create(RowFormat format, uint64_t rows) {
  TouchOnly touch;
  touch.format_ = format;
  HOTROW_ASSIGN_OR_RETURN(touch.table_, AllocatePages(rows * format.stride()));
  std::memset(touch.table_.get(), 1, rows * format.stride());
  return touch;
}

uint64_t TouchOnly::Touch(std::span<const int64_t> rows, size_t threads) const {
  if (threads == 1) return TouchRows(table_.get(), format_, rows);
  const size_t own = rows.size() / threads;
  auto others =
      std::async(std::launch::async, [&] { return Touch(rows.subspan(own), threads - 1); });
  const uint64_t sum = TouchRows(table_.get(), format_, rows.first(own));
  return sum + others.get();
}

}  // namespace hotrow::loadtest
