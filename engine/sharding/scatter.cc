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

Scatter::Scatter(const ShardPlan& plan, const Work& work, uint32_t copy)
    : tensors_(work.row_bytes.size()), parts_(plan.places()) {
  std::vector<Piece> uncut = CutIntoPieces(work, {SIZE_MAX, SIZE_MAX, SIZE_MAX});
  if (!uncut.empty()) whole_ = std::move(uncut[0]);
  routes_.reserve(whole_.items.size());
  for (const WorkItem& item : whole_.items) {
    routes_.push_back(Send(item, plan.tables()[item.table], copy));
  }
  for (const Work& part : parts_) part_bytes_ += part.output_bytes;
}

Scatter::Route Scatter::Send(const WorkItem& item, const ShardPlan::Table& table, uint32_t copy) {
  Route route{table.dim};
  if (std::ranges::all_of(item.rows, [](int64_t row) { return row == kPadding; })) return route;
  if (table.sharding == Sharding::kReplicated) {
    route.shares.push_back(Send(item, table.parts[copy]));
  } else if (table.sharding != Sharding::kRow) {
    for (const ShardPlan::Part& part : table.parts) route.shares.push_back(Send(item, part));
  } else {
    route.buckets = std::make_unique<Buckets>(item, table.parts.size());
    for (size_t i = 0; i < table.parts.size(); ++i) {
      route.shares.push_back(Send(route.buckets->ItemFor(i, item), table.parts[i]));
    }
  }
  return route;
}

Scatter::Share Scatter::Send(WorkItem item, const ShardPlan::Part& part) {
  if (item.rows.empty()) return {&part, kNoTensor};
  item.table = part.position;
  part_bytes_ += item.input_bytes();
  Work& work = parts_[part.place];
  if (work.sections.empty()) work.sections.reserve(whole_.items.size() - routes_.size());
  return {&part, work.AddAlone(item, part.slice.columns)};
}

std::vector<Chunks> Scatter::Merge(std::span<const Answer> answers, std::byte* output) const {
  for (size_t i = 0; i < routes_.size(); ++i) {
    (routes_[i].buckets ? MergeRows : MergeColumns)(whole_.items[i], routes_[i], answers, output);
  }
  cpu::Permute(whole_.copies, output);
  std::vector<Chunks> tensors(tensors_);
  whole_.AddChunks(output, tensors);
  return tensors;
}

// Each share is finished already, and only has to be put in its place.
void Scatter::MergeColumns(const WorkItem& item, const Route& route,
                           std::span<const Answer> answers, std::byte* output) {
  const size_t value_bytes = SizeOf(item.output_type);
  for (size_t row = 0; route.shares.empty() && row < item.output_rows(); ++row) {
    std::memset(OutputRow(item, row, output), 0, route.dim * value_bytes);
  }
  for (const auto& [part, tensor] : route.shares) {
    const size_t bytes = part->slice.columns * value_bytes;
    std::byte* columns = output + part->slice.first_column * value_bytes;
    RowCursor rows(answers[part->place].tensors[tensor], bytes);
    for (size_t row = 0; row < item.output_rows(); ++row) {
      std::memcpy(OutputRow(item, row, columns), rows.Next(), bytes);
    }
  }
}

void Scatter::MergeRows(const WorkItem& item, const Route& route, std::span<const Answer> answers,
                        std::byte* output) {
  const bool sums = item.operation == Operation::kSum;
  const size_t bytes = route.dim * (sums ? sizeof(float) : SizeOf(item.output_type));
  static const Chunks nothing;
  absl::InlinedVector<RowCursor, 4> cursors;
  for (const auto& [part, tensor] : route.shares) {
    cursors.emplace_back(tensor == kNoTensor ? nothing : answers[part->place].tensors[tensor],
                         bytes);
  }
  std::span<const uint16_t> contributors = route.buckets->contributors;
  absl::InlinedVector<const std::byte*, 16> partials(cursors.size());
  for (size_t row = 0; row < item.output_rows(); ++row) {
    size_t count = 0;
    for (const uint16_t part : TakeFront(contributors, route.buckets->counts[row])) {
      partials[count++] = cursors[part].Next();
    }
    std::byte* out = OutputRow(item, row, output);
    if (sums || count == 0) {
      cpu::Combine({partials.data(), count}, route.dim, item.factor(row), item.output_type, out);
    } else {
      std::memcpy(out, partials[0], bytes);
    }
  }
}

}  // namespace hotrow
