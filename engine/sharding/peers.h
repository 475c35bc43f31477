// The other shards, as the engine sees them. The transport is the server's. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stop_token>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "engine/request/lookup.h"
#include "engine/request/lookup_executor.h"

namespace hotrow {

// The tensors of a part's items, end to end.
struct PartAnswer {
  Lease data;
  size_t bytes = 0;
  DeltaRange deltas = {0, 0};
};

class Peers {
 public:
  using Done = absl::AnyInvocable<void(absl::StatusOr<PartAnswer>)>;

  virtual ~Peers() = default;

  // For messages.
  virtual std::string_view TargetOf(uint32_t shard) const = 0;

  // Asks `part.shard`, and calls `done` once, on any thread, by the deadline. `part` is needed only
  // until this returns, but the ids that its items point to stay valid until `done`.
  virtual void Ask(const PartView& part, TimePoint deadline, std::stop_token cancelled,
                   Done done) = 0;
};

// The slices of `version` that `shard` holds. It takes only work that was made by AddAlone(), and
// its errors name the shard. What is given by reference must outlive it.
std::unique_ptr<LookupExecutor> NewPeerExecutor(Peers& peers, const ModelVersion& version,
                                                uint32_t shard, Duration timeout);

}  // namespace hotrow
