#include "benchmarks/cpp/touch.h"

#include <algorithm>
#include <cstring>
#include <future>

#include "base/bits.h"
#include "base/status.h"

namespace hotrow::loadtest {
namespace {

// This prefetch distance and hint were the fastest of those tried, and faster than no prefetch.
constexpr size_t kLinesAhead = 128;
constexpr int kIntoL2 = 2;

uint64_t TouchRows(const std::byte* table, RowFormat format, std::span<const int64_t> rows) {
  const size_t size = format.size();
  const size_t stride = format.stride();
  const size_t ahead = CeilDiv(kLinesAhead, CeilDiv(size, kCacheLine));
  const bool straddles =
      stride % kCacheLine != 0 && kCacheLine % stride != 0 && (size - 1) % kCacheLine >= 16;
  uint64_t sum = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::byte* row = table + rows[i] * stride;
    const std::byte* coming = table + rows[std::min(i + ahead, rows.size() - 1)] * stride;
    const auto touch = [&](size_t offset) {
      __builtin_prefetch(coming + offset, 0, kIntoL2);
      sum += std::to_integer<uint64_t>(row[offset]);
    };
    for (size_t offset = 0; offset < size; offset += kCacheLine) touch(offset);
    if (straddles) touch(size - 1);
  }
  return sum;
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
