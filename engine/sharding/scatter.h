// Splits one request's lookups among the ranks of a shard plan, and merges their results. Not
// thread-safe.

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
  // Replicated tables are looked up at `replica_rank`. `plan` and the request's ids must outlive
  // this.
  Scatter(const ShardPlan& plan, const LookupPlan& lookup_plan, uint32_t replica_rank);

  // The plan for each rank, which is empty if it holds none of the rows. They point into this
  // object.
  std::span<LookupPlan> parts() { return parts_; }

  // The memory that the parts' ids and results take.
  size_t part_bytes() const { return part_bytes_; }

  size_t output_bytes() const { return whole_.size.output_bytes; }

  // Given the result of each rank, writes output_bytes() to `output`, and returns the request's
  // tensors, which point into it.
  std::vector<Chunks> Merge(std::span<const LookupResult> answers, std::byte* output) const;

 private:
  // Where the result from one slice of an item's table will be found.
  struct Partial {
    const ShardPlan::Part* part;
    uint32_t tensor;  // A position in the result of the part's rank.
  };

  // How one item was split.
  struct Route {
    uint32_t dim;
    absl::InlinedVector<Partial, 2> partials;  // Empty if the item has only padding.
    std::unique_ptr<Buckets> buckets;          // Set if the table is split by row.
  };

  Route Send(const WorkItem& item, const ShardPlan::Table& table, uint32_t replica_rank);
  Partial Send(WorkItem item, const ShardPlan::Part& part);

  static void MergeColumns(const WorkItem& item, const Route& route,
                           std::span<const LookupResult> answers, std::byte* output);
  static void MergeRows(const WorkItem& item, const Route& route,
                        std::span<const LookupResult> answers, std::byte* output);

  size_t tensors_;
  SubRequest whole_;           // The whole request, laid out as it will be merged.
  std::vector<Route> routes_;  // One for each item of `whole_`.
  std::vector<LookupPlan> parts_;
  size_t part_bytes_ = 0;
};

}  // namespace hotrow
