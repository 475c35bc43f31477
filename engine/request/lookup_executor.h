// Somewhere that holds tables, and looks them up: a device, another process, or a router in front
// of several of either. Thread-safe.

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "backends/backend.h"
#include "base/clock.h"
#include "engine/request/lookup_plan.h"
#include "engine/request/memory_budget.h"

namespace hotrow {

// Who is asking. Each has its own room, so that shards which are full of clients' requests still
// answer each other.
enum class Origin : uint8_t { kClient, kPeer };
constexpr auto NamesOf(Origin) { return std::array{"client", "peer"}; }

template <typename T>
struct PerOrigin : std::array<T, NamesOf(Origin{}).size()> {
  T& of(Origin origin) { return (*this)[static_cast<size_t>(origin)]; }
  const T& of(Origin origin) const { return (*this)[static_cast<size_t>(origin)]; }
};

// What all the parts of a request have in common.
struct RequestContext {
  // Why the work should not go any further, or OK.
  absl::Status Check(TimePoint now) const;

  Origin origin = Origin::kClient;
  TimePoint arrived;
  TimePoint deadline = kNever;
  std::stop_token cancelled;
  MemoryBudget* budget = nullptr;
  size_t model = 0;     // A position in the engine's list.
  size_t reserved = 0;  // Of the budget, by the request so far.
};

struct StageTimes {
  Duration queue{};    // Until its first batch began, or until it was dropped.
  Duration fetch{};    // While its batches read cache misses from files.
  Duration compute{};  // The rest, until its last batch ended, and then any merging.
  Duration peers{};    // From the end of its own part until the last peer had answered.
};

// A tensor's bytes, as runs of whole rows: one run, unless the work was split over batches.
using Chunks = absl::InlinedVector<std::span<const std::byte>, 1>;
using Leases = absl::InlinedVector<Lease, 1>;

// The deltas that an answer's rows may have had last.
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
  std::vector<Chunks> tensors;  // Empty, like the buffers that they point into, unless it is OK.
  Leases buffers;
  std::optional<StageTimes> times;  // Unset if the work was refused.
  DeltaRange deltas;                // Those of peers.
};

class LookupExecutor {
 public:
  using Done = absl::AnyInvocable<void(LookupResult)>;

  virtual ~LookupExecutor() = default;

  // Calls `done` once, on any thread, perhaps before returning, and never blocks. The ids must stay
  // valid until then. Items name tables by their position among those that this place holds.
  virtual void Run(LookupPlan lookup_plan, const RequestContext& context, Done done) = 0;
};

}  // namespace hotrow
