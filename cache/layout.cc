#include "cache/layout.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/bits.h"

namespace hotrow::cache {
namespace {

// Each bank gets that share of its own rows.
std::vector<uint64_t> SlotsByShare(const Layout& layout, double share) {
  std::vector<uint64_t> slots;
  slots.reserve(layout.banks.size());
  for (const Layout::Bank& bank : layout.banks) {
    slots.push_back(RoundUp(std::llround(share * static_cast<double>(bank.keys)), kWays));
  }
  return slots;
}

// Each table brings its bank an equal part of the bytes, and passes on what it is too small to use.
// That gets the most hits if the tables are equally busy and their ids follow Zipf's law.
std::vector<uint64_t> SlotsByBytes(const Layout& layout, size_t bytes) {
  std::vector<std::pair<size_t, uint32_t>> tables;  // Bytes and bank.
  for (const auto& table : layout.tables) {
    if (table) tables.emplace_back(table->rows * layout.banks[table->bank].stride, table->bank);
  }
  std::ranges::sort(tables);
  std::vector<uint64_t> slots(layout.banks.size());
  size_t left = tables.size();
  for (const auto& [table_bytes, bank] : tables) {
    const size_t stride = layout.banks[bank].stride;
    const uint64_t part = std::min(table_bytes, bytes / left--) / stride;
    slots[bank] += part;
    bytes -= part * stride;
  }
  return slots;
}

}  // namespace

Layout Layout::For(std::span<const TableSource> tables, const Options& options) {
  Layout layout;
  std::vector<Bank>& banks = layout.banks;
  for (const TableSource& table : tables) {
    std::optional<Table>& entry = layout.tables.emplace_back();
    if (table.placement() != Placement::kCached) continue;
    const auto stride = static_cast<uint32_t>(table.format().stride());
    auto bank = std::ranges::find(banks, stride, &Bank::stride);
    if (bank == banks.end()) bank = banks.insert(bank, {.stride = stride});
    entry = {static_cast<uint32_t>(bank - banks.begin()), bank->keys, table.rows()};
    bank->keys += table.rows();
  }
  const Size& size = options.size;
  const auto slots =
      size.bytes > 0 ? SlotsByBytes(layout, size.bytes) : SlotsByShare(layout, size.share);
  for (size_t i = 0; i < banks.size(); ++i) banks[i].geometry = {banks[i].keys, slots[i]};
  layout.Arrange(options.policy);
  return layout;
}

void Layout::Arrange(Policy policy) {
  bytes = 0;
  const auto take = [this](size_t more) {
    return std::exchange(bytes, bytes + RoundUp(more, kWays * sizeof(uint64_t)));
  };
  for (Bank& bank : banks) {
    bank.ways = take(bank.geometry.slots() * sizeof(uint64_t));
    if (policy == Policy::kTinyLfu && !bank.geometry.fits_every_key()) {
      bank.sketch = take(bank.geometry.slots() * sizeof(uint64_t));
    }
  }
  metadata_bytes = bytes;
  for (Bank& bank : banks) bank.rows = take(bank.geometry.slots() * bank.stride);
  if (!empty()) bytes += kRowOverread;
}

uint64_t Layout::slots() const {
  uint64_t slots = 0;
  for (const Bank& bank : banks) slots += bank.geometry.slots();
  return slots;
}

}  // namespace hotrow::cache
