#include "engine/sharding/peers.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/spans.h"
#include "base/status.h"

namespace hotrow {
namespace {

// A peer gets a little less time than the caller gave. The caller then hears which shard was late,
// rather than only that its own deadline passed.
TimePoint DeadlineForPeer(const Terms& terms, Duration timeout) {
  if (terms.deadline == kNever) return terms.arrived + timeout;
  using namespace std::chrono_literals;
  const Duration allowed = terms.deadline - terms.arrived;
  // gRPC rounds each deadline up to a millisecond.
  return terms.deadline - std::min(std::clamp<Duration>(allowed / 10, 3ms, 100ms), allowed / 3);
}

class PeerPlace final : public Place {
 public:
  PeerPlace(Peers& peers, const ModelVersion& version, uint32_t shard, Duration timeout)
      : peers_(peers), version_(version), shard_(shard), timeout_(timeout) {}

  void Run(Work work, const Terms& terms, Done done) override {
    std::vector<WorkItem> items;
    items.reserve(work.sections.size());
    for (const Work::Section& section : work.sections) items.push_back(section.sources[0].item);
    peers_.Ask({version_.name, version_.number, version_.fingerprint, shard_, items},
               DeadlineForPeer(terms, timeout_), terms.cancelled,
               [this, work = std::move(work),
                done = std::move(done)](absl::StatusOr<PartAnswer> part) mutable {
                 done(part.ok() ? Unpack(work, *std::move(part)) : Failure(part.status()));
               });
  }

 private:
  Answer Unpack(const Work& work, PartAnswer part) const {
    if (part.bytes != work.output_bytes) {
      return Failure(Internal("it sent {} bytes in place of {}", part.bytes, work.output_bytes));
    }
    Answer answer{.deltas = part.deltas};
    answer.tensors.reserve(work.sections.size());
    std::span data(part.data.get(), part.bytes);
    for (const Work::Section& section : work.sections) {
      answer.tensors.push_back({TakeFront(data, section.rows * section.sources[0].row_bytes)});
    }
    answer.buffers.push_back(std::move(part.data));
    return answer;
  }

  Answer Failure(const absl::Status& error) const {
    const absl::Status named =
        Within(fmt::format("shard {} ({})", shard_, peers_.TargetOf(shard_)), error);
    return {IsOverloaded(error) ? Overloaded(Message(named)) : named};
  }

  Peers& peers_;
  const ModelVersion& version_;
  const uint32_t shard_;
  const Duration timeout_;
};

}  // namespace

std::unique_ptr<Place> NewPeerPlace(Peers& peers, const ModelVersion& version, uint32_t shard,
                                    Duration timeout) {
  return std::make_unique<PeerPlace>(peers, version, shard, timeout);
}

}  // namespace hotrow
