// Splits work among the places of a plan, and merges their answers.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/batching/sub_request.h"
#include "engine/request/lookup_executor.h"
#include "engine/sharding/buckets.h"
#include "engine/sharding/shard_plan.h"

namespace hotrow {

class Scatter {
 public:
  // Replicated tables are looked up at the place `copy`. `plan` and the work's ids must outlive
  // this.
  Scatter(const ShardPlan& plan, const LookupPlan& lookup_plan, uint32_t replica_rank);

  // Per place; empty for one that has no row to add. They point into this object.
  std::span<LookupPlan> parts() { return parts_; }

  // The memory that the parts' ids and answers take.
  size_t part_bytes() const { return part_bytes_; }

  size_t output_bytes() const { return whole_.size.output_bytes; }

  // Given an answer per place, writes output_bytes() and returns the work's tensors.
  std::vector<Chunks> Merge(std::span<const LookupResult> answers, std::byte* output) const;

 private:
  // Where the rows for some of an item's columns will be found.
  struct Partial {
    const ShardPlan::Part* part;
    uint32_t tensor;  // In the answer of the part's place.
  };

  struct Route {
    uint32_t dim;
    absl::InlinedVector<Partial, 2> partials;  // None if the item has only padding.
    std::unique_ptr<Buckets> buckets;  // If it is split by row: then a share for each bucket.
  };

  Route Send(const WorkItem& item, const ShardPlan::Table& table, uint32_t replica_rank);
  Partial Send(WorkItem item, const ShardPlan::Part& part);

  static void MergeColumns(const WorkItem& item, const Route& route,
                           std::span<const LookupResult> answers, std::byte* output);
  static void MergeRows(const WorkItem& item, const Route& route,
                        std::span<const LookupResult> answers, std::byte* output);

  size_t tensors_;
  SubRequest whole_;
  std::vector<Route> routes_;  // Per item of `whole_`.
  std::vector<LookupPlan> parts_;
  size_t part_bytes_ = 0;
};

}  // namespace hotrow
