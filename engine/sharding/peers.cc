#include "engine/sharding/peers.h"

#include <algorithm>
#include <future>
#include <string>
#include <utility>
#include <vector>

#include "base/spans.h"
#include "base/status.h"
#include "base/text.h"

namespace hotrow {
namespace {

// Calls to a shard go to its replicas in turn, so it is asked several times.
constexpr size_t kProbesPerShard = 8;
constexpr Duration kProbeTimeout = std::chrono::seconds(1);

// A peer gets a little less time than the caller gave. The caller then hears which shard was late,
// rather than only that its own deadline passed.
TimePoint DeadlineForPeer(const RequestContext& context, Duration timeout) {
  if (context.deadline == kNever) return context.arrived + timeout;
  using namespace std::chrono_literals;
  const Duration allowed = context.deadline - context.arrived;
  // gRPC rounds each deadline up to a millisecond.
  return context.deadline - std::min(std::clamp<Duration>(allowed / 10, 3ms, 100ms), allowed / 3);
}

class PeerExecutor final : public LookupExecutor {
 public:
  PeerExecutor(Peers& peers, const ModelVersion& version, uint32_t shard, Duration timeout)
      : peers_(peers), version_(version), shard_(shard), timeout_(timeout) {}

  void Run(LookupPlan lookup_plan, const RequestContext& context, Done done) override {
    std::vector<WorkItem> items;
    items.reserve(lookup_plan.sections.size());
    for (const LookupPlan::Section& section : lookup_plan.sections)
      items.push_back(section.lookups[0].item);
    peers_.Ask({version_.name, version_.number, version_.fingerprint, shard_, items,
                version_.deltas->PositionAt(version_.deltas->begun())},
               DeadlineForPeer(context, timeout_), context.cancelled,
               [this, lookup_plan = std::move(lookup_plan),
                done = std::move(done)](absl::StatusOr<PartAnswer> part) mutable {
                 done(part.ok() ? Unpack(lookup_plan, *std::move(part)) : Failure(part.status()));
               });
  }

 private:
  LookupResult Unpack(const LookupPlan& lookup_plan, PartAnswer part) const {
    if (part.bytes != lookup_plan.output_bytes) {
      return Failure(
          Internal("it sent {} bytes in place of {}", part.bytes, lookup_plan.output_bytes));
    }
    if (const absl::Status same = CheckSameHistory(version_, {part.deltas.highest, part.history});
        !same.ok())
      return Failure(same);
    LookupResult answer{.deltas = part.deltas};
    answer.tensors.reserve(lookup_plan.sections.size());
    std::span data(part.data.get(), part.bytes);
    for (const LookupPlan::Section& section : lookup_plan.sections) {
      answer.tensors.push_back({TakeFront(data, section.rows * section.lookups[0].row_bytes)});
    }
    answer.buffers.push_back(std::move(part.data));
    return answer;
  }

  LookupResult Failure(const absl::Status& error) const {
    const absl::Status named =
        WithContext(fmt::format("shard {} ({})", shard_, peers_.TargetOf(shard_)), error);
    return {IsOverloaded(error) ? Overloaded(Message(named)) : named};
  }

  Peers& peers_;
  const ModelVersion& version_;
  const uint32_t shard_;
  const Duration timeout_;
};

}  // namespace

std::unique_ptr<LookupExecutor> NewPeerExecutor(Peers& peers, const ModelVersion& version,
                                                uint32_t shard, Duration timeout) {
  return std::make_unique<PeerExecutor>(peers, version, shard, timeout);
}

absl::Status CheckSameHistory(const ModelVersion& version, LogPosition peers_position) {
  if (!version.deltas->Contradicts(peers_position)) return absl::OkStatus();
  return Unavailable("the shards disagree on the deltas up to {} of version {} of model {}",
                     peers_position.delta, version.number, Quote(version.name));
}

bool AllPeersServe(Peers& peers, const ModelVersion& version, uint64_t number, TimePoint now,
                   const std::stop_token& stop) {
  std::vector<std::future<bool>> answers;
  for (uint32_t shard = 0; shard < version.shard.count; ++shard) {
    for (size_t i = 0; i < kProbesPerShard && shard != version.shard.index; ++i) {
      std::promise<bool> serves;
      answers.push_back(serves.get_future());
      peers.Ask({version.name, number, version.fingerprint, shard}, now + kProbeTimeout, stop,
                [serves = std::move(serves)](const absl::StatusOr<PartAnswer>& answer) mutable {
                  serves.set_value(answer.ok());
                });
    }
  }
  // Every answer is awaited, so that no call outlives the peers.
  return std::ranges::count_if(answers, [](auto& answer) { return !answer.get(); }) == 0;
}

}  // namespace hotrow
