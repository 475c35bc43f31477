// The interface of anything that holds tables and runs lookups in them: a device's batcher, another
// shard, or a router in front of several of either.

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "backends/resolved_items.h"
#include "base/clock.h"
#include "engine/request/lookup_plan.h"
#include "engine/request/memory_budget.h"

namespace hotrow {

// Who sent a request: a client, or another shard (a peer). Each origin has its own memory budget
// and queue limit, so that shards which are full of clients' requests still answer each other.
enum class Origin : uint8_t { kClient, kPeer };
constexpr auto NamesOf(Origin) { return std::array{"client", "peer"}; }

template <typename T>
struct PerOrigin : std::array<T, NamesOf(Origin{}).size()> {
  T& of(Origin origin) { return (*this)[static_cast<size_t>(origin)]; }
  const T& of(Origin origin) const { return (*this)[static_cast<size_t>(origin)]; }
};

// What every part of a request needs to know about the request as a whole.
struct RequestContext {
  // Fails if the request has passed its deadline or has been cancelled.
  absl::Status Check(TimePoint now) const;

  // Reserves more of the budget, and adds it to `reserved`. `purpose` begins the message if the
  // request can never fit.
  absl::StatusOr<MemoryBudget::Reservation> ReserveMore(size_t bytes, std::string_view purpose);

  Origin origin = Origin::kClient;
  TimePoint arrived;
  TimePoint deadline = kNever;
  std::stop_token cancelled;
  MemoryBudget* budget = nullptr;  // That of the request's model and origin.
  size_t reserved = 0;             // The bytes of the budget that the request holds so far.
  bool is_for_scores = false;
};

// How long a request spent in each stage.
struct StageTimes {
  Duration queue{};    // Waiting for its first batch, and for a thread to score it.
  Duration fetch{};    // While its batches read cache misses from files.
  Duration compute{};  // The rest of its batches' time, and the merging of partial results.
  Duration peers{};    // From the end of this shard's part until the last peer had answered.
  Duration dense{};    // From when the dense half began on it until it had its scores.
};

// Which deltas a reply reflects. Its rows have every delta up to `lowest`, and may have any up to
// `highest`. The two differ while a delta is being applied, or while shards are out of step.
struct DeltaRange {
  void Add(const DeltaRange& other) {
    lowest = std::min(lowest, other.lowest);
    highest = std::max(highest, other.highest);
  }

  uint64_t lowest = UINT64_MAX;
  uint64_t highest = 0;
};

struct LookupResult {
  absl::Status status;
  std::optional<StageTimes> times;  // Unset if the request was refused before it was queued.
  DeltaRange deltas;                // As peers reported them. This shard's own are added later.
  std::vector<UnknownKeys> unknown_keys;  // An item may have several entries.
};

// Thread-safe.
class LookupExecutor {
 public:
  using Done = absl::AnyInvocable<void(LookupResult)>;

  virtual ~LookupExecutor() = default;

  // Never blocks. Calls `done` once, on any thread, perhaps before returning; the plan's ids and
  // outputs must stay valid until then, and the outputs are whole if the status is OK. The plan
  // names each table by its position among this executor's tables.
  virtual void Run(LookupPlan lookup_plan, const RequestContext& context, Done done) = 0;
};

}  // namespace hotrow
