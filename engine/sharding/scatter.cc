#include "engine/sharding/scatter.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/spans.h"
#include "base/status.h"
#include "kernels/cpu/combine.h"

namespace hotrow {

Scatter::Scatter(const ShardPlan& plan, LookupPlan lookup_plan, uint32_t replica_rank,
                 BufferPool& buffers)
    : item_count_(lookup_plan.items.size()),
      copies_(std::move(lookup_plan.copies)),
      parts_(plan.ranks()),
      partials_(buffers) {
  for (const PlannedItem& item : lookup_plan.items) {
    const ShardPlan::Table& table = plan.tables()[item.table];
    if (std::ranges::all_of(item.rows, [](int64_t row) { return row == kPadding; })) {
      only_padding_.push_back(item);
    } else if (table.sharding == Sharding::kReplicated) {
      Send(item, table.parts[replica_rank]);
    } else if (table.sharding == Sharding::kRow) {
      SplitByRow(item, table);
    } else {
      for (const ShardPlan::Part& part : table.parts) SendColumns(item, part);
    }
  }
}

size_t Scatter::BytesFor(const ShardPlan& plan, const LookupPlan& lookup_plan) {
  size_t bytes = 0;
  for (const PlannedItem& item : lookup_plan.items) {
    const ShardPlan::Table& table = plan.tables()[item.table];
    if (table.sharding == Sharding::kRow) bytes += Buckets::BytesFor(item, table.parts.size());
  }
  return bytes;
}

void Scatter::SplitByRow(const PlannedItem& item, const ShardPlan::Table& table) {
  RowSplit& split =
      row_splits_.emplace_back(RowSplit{item, Buckets(item, table.parts.size(), table.key_step)});
  for (size_t i = 0; i < table.parts.size(); ++i) {
    const WorkItem bucket = split.buckets.ItemFor(i, item);
    PlannedItem partial{bucket, table.dim * SizeOf(bucket.output_type), &partials_};
    partial.output = {partials_.Add(partial.output_bytes()), partial.row_bytes};
    split.partials.push_back(partial.output);
    if (!partial.rows.empty()) Send(partial, table.parts[i]);
  }
}

void Scatter::SendColumns(PlannedItem item, const ShardPlan::Part& part) {
  item.output.offset += part.slice.first_column * SizeOf(item.output_type);
  if (part.slice.first_column > 0) item.tag = kNoTag;  // The first part reports for all.
  item.row_bytes = part.slice.columns * SizeOf(item.output_type);
  Send(item, part);
}

void Scatter::Send(PlannedItem item, const ShardPlan::Part& part) {
  item.table = part.position;
  part_bytes_ += item.input_bytes() + item.output_bytes();
  std::vector<PlannedItem>& items = parts_[part.rank].items;
  if (items.empty()) items.reserve(item_count_);
  items.push_back(item);
}

absl::Status Scatter::Merge() {
  for (const PlannedItem& item : only_padding_) {
    HOTROW_ASSIGN_OR_RETURN(const OutputColumns output, item.Place());
    for (size_t row = 0; row < item.output_rows(); ++row)
      std::memset(output.Row(row), 0, item.row_bytes);
  }
  for (RowSplit& split : row_splits_) HOTROW_RETURN_IF_ERROR(MergeRows(split));
  return copies_.Run();
}

absl::Status Scatter::MergeRows(RowSplit& split) {
  const PlannedItem& item = split.item;
  HOTROW_ASSIGN_OR_RETURN(const OutputColumns output, item.Place());
  HOTROW_ASSIGN_OR_RETURN(const std::byte* partials, partials_.Get());
  std::span<const uint16_t> contributors = split.buckets.contributors;
  absl::InlinedVector<const std::byte*, 16> partial_rows(split.partials.size());
  for (size_t row = 0; row < item.output_rows(); ++row) {
    size_t count = 0;
    for (const uint16_t part : TakeFront(contributors, split.buckets.counts[row])) {
      OutputColumns& unread = split.partials[part];
      partial_rows[count++] = partials + unread.offset;
      unread.offset += unread.stride;
    }
    if (item.operation == Operation::kSum || count == 0) {
      cpu::Combine({partial_rows.data(), count}, item.dim(), item.factor(row), item.output_type,
                   output.Row(row));
    } else {
      std::memcpy(output.Row(row), partial_rows[0], item.row_bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace hotrow
