// An executor that makes the ranks of a shard plan (shards, or one shard's devices) look like a
// single one that holds every table whole. Thread-safe.
//
// It splits a request into a part for each rank, and runs all of the parts at once. Whichever
// thread brings the last result merges them, so no thread waits for another. The first part to fail
// cancels the rest.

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
  // There is an executor for each rank. If the ranks are shards, `local_rank` is this process's,
  // and looks up the replicated tables. If they are devices it is unset, and the devices take turns
  // to look those tables up. The arguments that are given by reference must outlive the router.
  Router(const ShardPlan& plan, std::vector<std::shared_ptr<LookupExecutor>> executors,
         std::optional<uint32_t> local_rank, BufferPool& buffers, const Clock& clock);

  void Run(LookupPlan lookup_plan, const RequestContext& context, Done done) override;

 private:
  class Gather;

  bool IsLocal(uint32_t rank) const { return rank == local_rank_.value_or(rank); }

  // The part that holds all of a table, or null if the table is split.
  const ShardPlan::Part* WholeOf(uint32_t table, uint32_t replica_rank) const;

  // A rank in this process that can run the whole plan, if there is one. Nothing then needs
  // merging.
  std::optional<uint32_t> SoleRank(const LookupPlan& lookup_plan, uint32_t replica_rank) const;

  const ShardPlan& plan_;
  const std::vector<std::shared_ptr<LookupExecutor>> executors_;
  const std::optional<uint32_t> local_rank_;
  BufferPool& buffers_;
  const Clock& clock_;
  std::atomic<uint32_t> next_replica_ = 0;
};

}  // namespace hotrow
