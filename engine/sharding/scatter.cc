#include "engine/sharding/scatter.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/spans.h"
#include "kernels/cpu/combine.h"
#include "kernels/cpu/permute.h"

namespace hotrow {
namespace {

constexpr uint32_t kNoTensor = UINT32_MAX;

// Walks a tensor's rows.
class RowCursor {
 public:
  RowCursor(std::span<const std::span<const std::byte>> chunks, size_t row_bytes)
      : chunks_(chunks), row_bytes_(row_bytes) {}

  const std::byte* Next() {
    if (chunk_.empty()) chunk_ = TakeFront(chunks_, 1)[0];
    return TakeFront(chunk_, row_bytes_).data();
  }

 private:
  std::span<const std::span<const std::byte>> chunks_;
  std::span<const std::byte> chunk_;
  size_t row_bytes_;
};

std::byte* OutputRow(const WorkItem& item, size_t row, std::byte* output) {
  return output + item.output.offset + row * item.output.stride;
}

}  // namespace

Scatter::Scatter(const ShardPlan& plan, const LookupPlan& lookup_plan, uint32_t replica_rank)
    : tensors_(lookup_plan.row_bytes.size()), parts_(plan.ranks()) {
  std::vector<SubRequest> uncut = CutIntoSubRequests(lookup_plan, {SIZE_MAX, SIZE_MAX, SIZE_MAX});
  if (!uncut.empty()) whole_ = std::move(uncut[0]);
  routes_.reserve(whole_.items.size());
  for (const WorkItem& item : whole_.items) {
    routes_.push_back(Send(item, plan.tables()[item.table], replica_rank));
  }
  for (const LookupPlan& part : parts_) part_bytes_ += part.output_bytes;
}

Scatter::Route Scatter::Send(const WorkItem& item, const ShardPlan::Table& table,
                             uint32_t replica_rank) {
  Route route{table.dim};
  if (std::ranges::all_of(item.rows, [](int64_t row) { return row == kPadding; })) return route;
  if (table.sharding == Sharding::kReplicated) {
    route.partials.push_back(Send(item, table.parts[replica_rank]));
  } else if (table.sharding != Sharding::kRow) {
    for (const ShardPlan::Part& part : table.parts) route.partials.push_back(Send(item, part));
  } else {
    route.buckets = std::make_unique<Buckets>(item, table.parts.size());
    for (size_t i = 0; i < table.parts.size(); ++i) {
      route.partials.push_back(Send(route.buckets->ItemFor(i, item), table.parts[i]));
    }
  }
  return route;
}

Scatter::Partial Scatter::Send(WorkItem item, const ShardPlan::Part& part) {
  if (item.rows.empty()) return {&part, kNoTensor};
  item.table = part.position;
  part_bytes_ += item.input_bytes();
  LookupPlan& lookup_plan = parts_[part.rank];
  if (lookup_plan.sections.empty())
    lookup_plan.sections.reserve(whole_.items.size() - routes_.size());
  return {&part, lookup_plan.AddWithOwnTensor(item, part.slice.columns)};
}

std::vector<Chunks> Scatter::Merge(std::span<const LookupResult> answers, std::byte* output) const {
  for (size_t i = 0; i < routes_.size(); ++i) {
    (routes_[i].buckets ? MergeRows : MergeColumns)(whole_.items[i], routes_[i], answers, output);
  }
  cpu::Permute(whole_.copies, output);
  std::vector<Chunks> tensors(tensors_);
  whole_.AddChunks(output, tensors);
  return tensors;
}

// Each partial has final values for its columns, which only need copying.
void Scatter::MergeColumns(const WorkItem& item, const Route& route,
                           std::span<const LookupResult> answers, std::byte* output) {
  const size_t value_bytes = SizeOf(item.output_type);
  for (size_t row = 0; route.partials.empty() && row < item.output_rows(); ++row) {
    std::memset(OutputRow(item, row, output), 0, route.dim * value_bytes);
  }
  for (const auto& [part, tensor] : route.partials) {
    const size_t bytes = part->slice.columns * value_bytes;
    std::byte* columns = output + part->slice.first_column * value_bytes;
    RowCursor rows(answers[part->rank].tensors[tensor], bytes);
    for (size_t row = 0; row < item.output_rows(); ++row) {
      std::memcpy(OutputRow(item, row, columns), rows.Next(), bytes);
    }
  }
}

void Scatter::MergeRows(const WorkItem& item, const Route& route,
                        std::span<const LookupResult> answers, std::byte* output) {
  const bool sums = item.operation == Operation::kSum;
  const size_t bytes = route.dim * (sums ? sizeof(float) : SizeOf(item.output_type));
  static const Chunks nothing;
  absl::InlinedVector<RowCursor, 4> cursors;
  for (const auto& [part, tensor] : route.partials) {
    cursors.emplace_back(tensor == kNoTensor ? nothing : answers[part->rank].tensors[tensor],
                         bytes);
  }
  std::span<const uint16_t> contributors = route.buckets->contributors;
  absl::InlinedVector<const std::byte*, 16> partial_rows(cursors.size());
  for (size_t row = 0; row < item.output_rows(); ++row) {
    size_t count = 0;
    for (const uint16_t part : TakeFront(contributors, route.buckets->counts[row])) {
      partial_rows[count++] = cursors[part].Next();
    }
    std::byte* out = OutputRow(item, row, output);
    if (sums || count == 0) {
      cpu::Combine({partial_rows.data(), count}, route.dim, item.factor(row), item.output_type,
                   out);
    } else {
      std::memcpy(out, partial_rows[0], bytes);
    }
  }
}

}  // namespace hotrow
