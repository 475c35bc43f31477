#include "engine/batching/sub_request.h"

#include <algorithm>
#include <utility>

#include "base/spans.h"

namespace hotrow {
namespace {

BatchSize SizeOf(const PlannedItem& item) {
  return {item.rows.size(), item.output_rows(), item.output_bytes(), item.rows.size() * item.dim()};
}

// The size of the longest run of an item's first bags that can be added to `used`. If nothing is
// used yet, it has at least one bag.
BatchSize FrontThatFits(const PlannedItem& item, const BatchSize& used, const BatchSize& cap) {
  if ((used + SizeOf(item)).FitsIn(cap)) return SizeOf(item);
  BatchSize front;
  while (front.bags < item.output_rows()) {
    const size_t ids = item.length(front.bags);
    const BatchSize longer = front + BatchSize{ids, 1, item.row_bytes, ids * item.dim()};
    if (used.bags + front.bags > 0 && !(used + longer).FitsIn(cap)) break;
    front = longer;
  }
  return front;
}

}  // namespace

SubRequests CutIntoSubRequests(std::vector<PlannedItem>& items, const BatchSize& cap) {
  std::erase_if(items, [](const PlannedItem& item) { return item.output_rows() == 0; });
  if (items.empty()) return {};
  BatchSize whole;
  for (const PlannedItem& item : items) whole = whole + SizeOf(item);
  if (whole.FitsIn(cap)) return {{items, whole}};

  std::ranges::stable_sort(items, {}, &PlannedItem::table);
  SubRequests sub_requests(1);
  std::vector<size_t> item_counts(1);
  for (PlannedItem rest : std::exchange(items, {})) {
    while (rest.output_rows() > 0) {
      BatchSize& used = sub_requests.back().size;
      if (const BatchSize front = FrontThatFits(rest, used, cap); front.bags > 0) {
        items.push_back(rest.TakeBags(front.bags, front.ids));
        used = used + front;
        ++item_counts.back();
      } else {
        sub_requests.emplace_back();
        item_counts.push_back(0);
      }
    }
  }
  std::span<const PlannedItem> unassigned = items;
  for (size_t i = 0; i < sub_requests.size(); ++i)
    sub_requests[i].items = TakeFront(unassigned, item_counts[i]);
  return sub_requests;
}

}  // namespace hotrow
