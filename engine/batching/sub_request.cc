#include "engine/batching/sub_request.h"

#include <algorithm>
#include <span>

#include "base/bits.h"

namespace hotrow {
namespace {

using Section = LookupPlan::Section;
using FeatureLookup = LookupPlan::FeatureLookup;

// Chunks start at multiples of this, so that 16-byte stores can be used where the columns allow.
constexpr size_t kChunkAlignment = 16;

// The rows of a section that no sub-request has taken yet.
class Remainder {
 public:
  Remainder(const LookupPlan& lookup_plan, const Section& section)
      : lookup_plan_(lookup_plan), section_(section), rows_(section.rows) {
    items_.reserve(section.lookups.size());
    for (const FeatureLookup& lookup : section.lookups) items_.push_back(lookup.item);
    for (const uint32_t tensor : section.tensors) row_bytes_ += lookup_plan.row_bytes[tensor];
  }

  size_t rows() const { return rows_; }

  size_t RowsThatFit(BatchSize used, const BatchSize& cap) const {
    used.output_bytes += section_.tensors.size() * kChunkAlignment;
    BatchSize all{.bags = rows_ * items_.size(), .output_bytes = rows_ * row_bytes_};
    for (const WorkItem& item : items_) all.ids += item.rows.size();
    if ((used + all).FitsIn(cap)) return rows_;

    size_t count = 0;
    for (; count < rows_; ++count) {
      used = used + BatchSize{.bags = items_.size(), .output_bytes = row_bytes_};
      for (const WorkItem& item : items_) used.ids += item.length(count);
      if (!used.FitsIn(cap)) break;
    }
    return count;
  }

  // `chunk_offsets` is scratch space with an entry per tensor of the plan.
  void MoveRows(size_t count, SubRequest& sub_request, std::span<size_t> chunk_offsets) {
    for (const uint32_t tensor : section_.tensors) {
      const size_t bytes = count * lookup_plan_.row_bytes[tensor];
      chunk_offsets[tensor] = sub_request.size.output_bytes;
      sub_request.chunks.push_back({tensor, chunk_offsets[tensor], bytes});
      sub_request.size.output_bytes += RoundUp(bytes, kChunkAlignment);
    }
    const auto columns_of = [&](LookupPlan::Destination destination) {
      return OutputColumns{chunk_offsets[destination.tensor] + destination.column_offset,
                           lookup_plan_.row_bytes[destination.tensor]};
    };

    if (sub_request.items.empty()) sub_request.items.reserve(items_.size());
    for (size_t i = 0; i < items_.size(); ++i) {
      const FeatureLookup& lookup = section_.lookups[i];
      WorkItem& item =
          sub_request.items.emplace_back(items_[i].TakeFront(count, IdsIn(items_[i], count)));
      item.output = columns_of(lookup.destinations[0]);
      for (size_t destination = 1; destination < lookup.destinations.size(); ++destination) {
        sub_request.copies.push_back(
            {item.output, columns_of(lookup.destinations[destination]), count, lookup.row_bytes});
      }
      sub_request.size.ids += item.rows.size();
      sub_request.size.bags += count;
    }
    rows_ -= count;
  }

 private:
  size_t IdsIn(const WorkItem& item, size_t count) const {
    if (count == rows_) return item.rows.size();
    size_t ids = 0;
    for (size_t row = 0; row < count; ++row) ids += item.length(row);
    return ids;
  }

  const LookupPlan& lookup_plan_;
  const Section& section_;
  size_t rows_;
  size_t row_bytes_ = 0;         // Over all of the section's tensors.
  std::vector<WorkItem> items_;  // One for each lookup of the section.
};

}  // namespace

std::vector<SubRequest> CutIntoSubRequests(const LookupPlan& lookup_plan, const BatchSize& cap) {
  std::vector<SubRequest> sub_requests;
  absl::InlinedVector<size_t, 8> chunk_offsets(lookup_plan.row_bytes.size());
  for (const Section& section : lookup_plan.sections) {
    for (Remainder rest(lookup_plan, section); rest.rows() > 0;) {
      size_t count = sub_requests.empty() ? 0 : rest.RowsThatFit(sub_requests.back().size, cap);
      if (count == 0) {
        sub_requests.emplace_back();
        count = std::max<size_t>(rest.RowsThatFit({}, cap), 1);
      }
      rest.MoveRows(count, sub_requests.back(), chunk_offsets);
    }
  }
  return sub_requests;
}

}  // namespace hotrow
