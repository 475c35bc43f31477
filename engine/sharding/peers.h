// How the engine calls the other shards, which are its peers. The server implements this over gRPC.
// Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stop_token>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "engine/request/lookup.h"
#include "engine/request/lookup_executor.h"

namespace hotrow {

// A peer's answer to its part of a request: the tensor of each item, one after another.
struct PartAnswer {
  std::vector<std::span<const std::byte>> data;  // In the pieces in which it arrived.
  DeltaRange deltas = {0, 0};
  uint64_t history = 0;                   // The peer's, at `deltas.highest`.
  std::vector<UnknownKeys> unknown_keys;  // Each `tag` is an item's position in the part.
};

class Peers {
 public:
  using Done = absl::AnyInvocable<void(absl::StatusOr<PartAnswer>)>;

  virtual ~Peers() = default;

  // The shard's address, for error messages.
  virtual std::string_view TargetOf(uint32_t shard) const = 0;

  // Sends `part` to its shard, and calls `done` once, on any thread, by the deadline. `part` is
  // needed only until this returns, but the ids that its items point to stay valid until `done`.
  // The answer's data is valid only until `done` returns.
  virtual void Ask(const PartView& part, TimePoint deadline, std::stop_token cancelled,
                   Done done) = 0;
};

// Fails if a peer is at a position that `version` has passed by another history, as while the
// shards reload after a delta was withdrawn. Their rows must not be merged.
absl::Status CheckSameHistory(const ModelVersion& version, LogPosition peers_position);

// Implements Engine::PeersServe().
bool AllPeersServe(Peers& peers, const ModelVersion& version, uint64_t number, TimePoint now,
                   const std::stop_token& stop);

}  // namespace hotrow
