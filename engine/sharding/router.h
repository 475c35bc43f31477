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

class Router final : public Place {
 public:
  // With a `home`, that place alone is in this process, and looks up the replicated tables. With
  // none, all are, and they take turns. What is given by reference must outlive the router.
  Router(const ShardPlan& plan, std::vector<std::shared_ptr<Place>> places,
         std::optional<uint32_t> home, BufferPool& buffers, const Clock& clock);

  void Run(Work work, const Terms& terms, Done done) override;

 private:
  class Gather;

  bool IsLocal(uint32_t place) const { return place == home_.value_or(place); }

  // The part that is all of a table, or null if it is split.
  const ShardPlan::Part* WholeOf(uint32_t table, uint32_t copy) const;

  // A place in this process that can do all of the work, so that there is nothing to merge.
  std::optional<uint32_t> SolePlace(const Work& work, uint32_t copy) const;

  const ShardPlan& plan_;
  const std::vector<std::shared_ptr<Place>> places_;
  const std::optional<uint32_t> home_;
  BufferPool& buffers_;
  const Clock& clock_;
  std::atomic<uint32_t> turn_ = 0;
};

}  // namespace hotrow
