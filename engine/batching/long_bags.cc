#include "engine/batching/long_bags.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/status.h"
#include "kernels/cpu/combine.h"

namespace hotrow {
namespace {

// The last segment also takes the rows that are left over.
size_t SegmentsIn(size_t length) { return length / kMinSegmentRows; }
bool IsLong(size_t length) { return SegmentsIn(length) > 1; }

}  // namespace

size_t LongBags::BytesFor(const std::vector<PlannedItem>& items) {
  size_t values = 0;
  for (const PlannedItem& item : items) {
    if (!IsLong(item.rows.size())) continue;
    for (const uint32_t length : item.lengths) {
      if (IsLong(length)) values += SegmentsIn(length) * item.dim();
    }
  }
  return values * sizeof(double);
}

void LongBags::Cut(std::vector<PlannedItem>& items) {
  for (PlannedItem rest : std::exchange(items, {})) {
    while (true) {
      const auto bag = std::ranges::find_if(rest.lengths, IsLong);
      if (bag == rest.lengths.end()) break;
      const size_t ids_before = std::accumulate(rest.lengths.begin(), bag, size_t{0});
      items.push_back(rest.TakeBags(bag - rest.lengths.begin(), ids_before));
      items.push_back(SegmentsOf(rest.TakeBags(1, *bag)));
    }
    items.push_back(rest);
  }
}

PlannedItem LongBags::SegmentsOf(const PlannedItem& whole) {
  const size_t segments = SegmentsIn(whole.rows.size());
  Bag& bag = bags_.emplace_back(Bag{whole});
  bag.lengths.assign(segments, kMinSegmentRows);
  bag.lengths.back() += static_cast<uint32_t>(whole.rows.size() % kMinSegmentRows);
  if (!whole.divisors.empty()) bag.divisors.assign(segments, whole.divisors[0]);
  bag.sums.resize(segments * whole.dim());

  PlannedItem item{whole, whole.dim() * sizeof(double), nullptr};
  item.lengths = bag.lengths;
  item.divisors = bag.divisors;
  item.output_type = OutputType::kFloat64;
  item.output = {0, item.row_bytes, reinterpret_cast<std::byte*>(bag.sums.data())};
  return item;
}

absl::Status LongBags::Finish() const {
  for (const Bag& bag : bags_) {
    HOTROW_ASSIGN_OR_RETURN(const OutputColumns output, bag.whole.Place());
    cpu::CombineSegments(bag.sums, bag.whole.dim(), bag.whole.output_type, output.Row(0));
  }
  return absl::OkStatus();
}

}  // namespace hotrow
