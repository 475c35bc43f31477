#include "engine/sharding/peers.h"

#include <algorithm>
#include <future>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/text.h"

namespace hotrow {
namespace {

// Calls to a shard go to its replicas in turn, so it is asked several times.
constexpr size_t kProbesPerShard = 8;
constexpr Duration kProbeTimeout = std::chrono::seconds(1);

}  // namespace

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
