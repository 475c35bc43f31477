// Makes the places of a plan look like one that holds every table whole. Thread-safe.
//
// All parts of a request run at once, and whichever thread brings the last answer merges them, so
// no thread waits for another. The first part to fail cancels the rest.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "backends/buffer_pool.h"
#include "base/clock.h"
#include "engine/request/lookup_executor.h"
#include "engine/sharding/shard_plan.h"

namespace hotrow {

class Router final : public LookupExecutor {
 public:
  // With a `home`, that place alone is in this process, and looks up the replicated tables. With
  // none, all are, and they take turns. What is given by reference must outlive the router.
  Router(const ShardPlan& plan, std::vector<std::shared_ptr<LookupExecutor>> executors,
         std::optional<uint32_t> local_rank, BufferPool& buffers, const Clock& clock);

  void Run(LookupPlan lookup_plan, const RequestContext& context, Done done) override;

 private:
  class Gather;

  bool IsLocal(uint32_t rank) const { return rank == local_rank_.value_or(rank); }

  // The part that is all of a table, or null if it is split.
  const ShardPlan::Part* WholeOf(uint32_t table, uint32_t replica_rank) const;

  // A place in this process that can do all of the work, so that there is nothing to merge.
  std::optional<uint32_t> SoleRank(const LookupPlan& lookup_plan, uint32_t replica_rank) const;

  const ShardPlan& plan_;
  const std::vector<std::shared_ptr<LookupExecutor>> executors_;
  const std::optional<uint32_t> local_rank_;
  BufferPool& buffers_;
  const Clock& clock_;
  std::atomic<uint32_t> next_replica_ = 0;
};

}  // namespace hotrow
