#include "engine/sharding/router.h"

#include <algorithm>
#include <iterator>
#include <stop_token>
#include <utility>

#include "base/status.h"
#include "base/threads/mutex.h"
#include "engine/sharding/scatter.h"

namespace hotrow {
namespace {

constexpr const char* kPurpose = "with the partial results of its shards or devices";

}  // namespace

// One request's parts, from when they are sent until they have been merged.
class Router::Gather {
 public:
  Gather(const Router& router, LookupPlan lookup_plan, uint32_t replica_rank,
         MemoryBudget::Reservation for_buckets, const RequestContext& context, Done done)
      : router_(router),
        for_buckets_(std::move(for_buckets)),
        scatter_(router.plan_, std::move(lookup_plan), replica_rank, router.buffers_),
        done_(std::move(done)),
        arrived_(context.arrived),
        forward_stop_(context.cancelled, RequestStop{stop_}) {}

  // The last of its parts to end deletes the gather.
  static void Start(std::unique_ptr<Gather> owned, RequestContext context, bool asks_every_rank) {
    Gather* gather = owned.release();
    auto for_parts = context.ReserveMore(gather->scatter_.part_bytes(), kPurpose);
    if (!for_parts.ok()) return gather->Finish({for_parts.status()});
    gather->for_parts_ = *std::move(for_parts);
    context.cancelled = gather->stop_.get_token();
    const std::span<LookupPlan> parts = gather->scatter_.parts();
    for (uint32_t rank = 0; rank < parts.size(); ++rank) {
      if (parts[rank].items.empty() && !asks_every_rank) continue;
      ++gather->awaited_;
      gather->router_.executors_[rank]->Run(std::move(parts[rank]), context,
                                            [gather, rank](const LookupResult& answer) {
                                              gather->Receive(rank, answer);
                                              gather->Release();
                                            });
    }
    gather->Release();
  }

 private:
  struct RequestStop {
    void operator()() const { source.request_stop(); }

    std::stop_source source;
  };

  void Receive(uint32_t rank, const LookupResult& answer) {
    {
      const MutexLock lock(mutex_);
      status_.Update(answer.status);
      if (router_.IsLocal(rank) && answer.times) times_ = *answer.times;
      asked_a_peer_ |= !router_.IsLocal(rank);
      deltas_.Add(answer.deltas);
      std::ranges::copy(answer.unknown_keys, std::back_inserter(unknown_keys_));
    }
    if (!answer.status.ok()) stop_.request_stop();
  }

  void Release() {
    if (--awaited_ == 0) Finish(Merge());
  }

  void Finish(LookupResult answer) {
    Done done = std::move(done_);
    delete this;  // First, so that the parts' memory is free when the caller hears.
    done(std::move(answer));
  }

  LookupResult Merge() {
    const MutexLock lock(mutex_);
    if (asked_a_peer_) times_.peers = UnaccountedTime();
    if (!status_.ok()) return {status_, times_};
    const absl::Status merged = scatter_.Merge();
    times_.compute += UnaccountedTime();
    return {merged, times_, deltas_, std::move(unknown_keys_)};
  }

  // The time since the request arrived that no stage has been charged for yet.
  Duration UnaccountedTime() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Duration charged = times_.queue + times_.fetch + times_.compute + times_.peers;
    return router_.clock_.Now() - arrived_ - charged;
  }

  const Router& router_;
  const MemoryBudget::Reservation for_buckets_;
  MemoryBudget::Reservation for_parts_;
  Scatter scatter_;
  Done done_;
  std::atomic<size_t> awaited_ = 1;  // Counts the parts that are running, and Start() itself.

  Mutex mutex_;
  DeltaRange deltas_ ABSL_GUARDED_BY(mutex_);
  std::vector<UnknownKeys> unknown_keys_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  StageTimes times_ ABSL_GUARDED_BY(mutex_);  // Those of the local part that ended last.
  bool asked_a_peer_ ABSL_GUARDED_BY(mutex_) = false;

  const TimePoint arrived_;
  std::stop_source stop_;
  const std::stop_callback<RequestStop> forward_stop_;
};

Router::Router(const ShardPlan& plan, std::vector<std::shared_ptr<LookupExecutor>> executors,
               std::optional<uint32_t> local_rank, BufferPool& buffers, const Clock& clock)
    : plan_(plan),
      executors_(std::move(executors)),
      local_rank_(local_rank),
      buffers_(buffers),
      clock_(clock) {}

void Router::Run(LookupPlan lookup_plan, const RequestContext& context, Done done) {
  const auto replica_rank =
      static_cast<uint32_t>(local_rank_ ? *local_rank_ : next_replica_++ % executors_.size());
  if (const std::optional<uint32_t> rank = SoleRank(lookup_plan, replica_rank)) {
    for (PlannedItem& item : lookup_plan.items)
      item.table = WholeOf(item.table, replica_rank)->position;
    return executors_[*rank]->Run(std::move(lookup_plan), context, std::move(done));
  }

  RequestContext grown = context;
  auto for_buckets = grown.ReserveMore(Scatter::BytesFor(plan_, lookup_plan), kPurpose);
  if (!for_buckets.ok()) return done({for_buckets.status()});
  const bool asks_every_rank = lookup_plan.asks_every_rank;
  Gather::Start(std::make_unique<Gather>(*this, std::move(lookup_plan), replica_rank,
                                         *std::move(for_buckets), grown, std::move(done)),
                grown, asks_every_rank);
}

const ShardPlan::Part* Router::WholeOf(uint32_t table, uint32_t replica_rank) const {
  const ShardPlan::Table& split = plan_.tables()[table];
  if (split.sharding == Sharding::kReplicated) return &split.parts[replica_rank];
  return split.sharding == Sharding::kTable ? split.parts.data() : nullptr;
}

std::optional<uint32_t> Router::SoleRank(const LookupPlan& lookup_plan,
                                         uint32_t replica_rank) const {
  if (lookup_plan.asks_every_rank) return std::nullopt;
  std::optional<uint32_t> rank;
  for (const PlannedItem& item : lookup_plan.items) {
    const ShardPlan::Part* part = WholeOf(item.table, replica_rank);
    if (part == nullptr || !IsLocal(part->rank) || part->rank != rank.value_or(part->rank))
      return std::nullopt;
    rank = part->rank;
  }
  return rank.value_or(replica_rank);
}

}  // namespace hotrow
