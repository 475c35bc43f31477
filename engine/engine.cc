#include "engine/engine.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/system/pages.h"
#include "base/text.h"
#include "engine/request/resolve_ids.h"
#include "engine/sharding/router.h"
#include "fmt/ranges.h"

namespace hotrow {
namespace {

constexpr size_t kMergePoolSize = 256 * kMiB;

size_t InputBytes(const RequestView& request) {
  size_t bytes = request.batch_sizes.size_bytes() + request.lengths.size_bytes() +
                 request.ids.size_bytes() + request.weights.size_bytes();
  const auto add_names = [&](NameList names) {
    for (const std::string_view name : names) bytes += sizeof(std::string) + name.size();
  };
  add_names(request.features);
  std::ranges::for_each(request.outputs, add_names);
  return bytes;
}

size_t InputBytes(const PartView& part) {
  size_t bytes = part.items.size_bytes();
  for (const WorkItem& item : part.items) bytes += item.input_bytes();
  return bytes;
}

absl::Status CheckAgreement(const PartView& part, const ModelVersion& version) {
  const auto disagree = [&](std::string_view how) {
    return FailedPrecondition("the shards disagree on version {} of model {}: {}", version.number,
                              Quote(version.name), how);
  };
  if (part.fingerprint.plan != version.fingerprint.plan) {
    return disagree("their plans differ; check the number of shards and the tables' settings");
  }
  if (part.fingerprint != version.fingerprint) return disagree("their checkpoints differ");
  if (part.shard != version.shard.index) {
    return disagree(fmt::format("this process was started with --shard {}", version.shard.index));
  }
  return absl::OkStatus();
}

class DeviceExecutor final : public LookupExecutor {
 public:
  DeviceExecutor(Batcher& batcher, const DeviceTables& device)
      : batcher_(batcher), device_(device) {}

  void Run(LookupPlan lookup_plan, const RequestContext& context, Done done) override {
    batcher_.Add(device_, lookup_plan, context, std::move(done));
  }

 private:
  Batcher& batcher_;
  const DeviceTables& device_;
};

}  // namespace

// A request that has not been answered yet.
struct Engine::PendingRequest {
  absl::Status Reserve(size_t bytes) {
    HOTROW_ASSIGN_OR_RETURN(outcome.reply.reservation,
                            context.budget->Reserve(context.model, bytes));
    context.reserved = bytes;
    return absl::OkStatus();
  }

  RequestContext context;
  LookupDone done;
  std::shared_ptr<ServedVersion> served;
  std::optional<RequestView> unpinned;  // The request, if any version will do.
  Outcome outcome;
  std::vector<ResolvedBags> resolved;  // Some of the work's items point into these.
};

Engine::Engine(const EngineOptions& options, std::vector<std::string> models, Backends backends,
               Clock& clock, Observer& observer, Peers* peers)
    : options_(options),

      backends_(std::move(backends)),
      clock_(clock),
      observer_(observer),
      peers_(peers),
      registry_(std::move(models),
                [this](const ModelVersion& version) { return ExecutorsFor(version); }),
      in_flight_{MemoryBudget(limits().max_in_flight_size, registry_.size()),
                 MemoryBudget(limits().max_in_flight_size, registry_.size())},
      merge_buffers_(kMergePoolSize, AllocatePages) {
  for (Backend* backend : backends_)
    batchers_.emplace_back(options.batching, registry_.size(), *backend, clock, observer);
}

Engine::~Engine() { Drain(); }

void Engine::Serve(const VersionSet& version_set) {
  if (registry_.Serve(version_set, clock_.Now())) observer_.OnLoaded();
}

void Engine::BetweenBatches(const DeviceTables& device, absl::FunctionRef<void()> change) {
  batchers_[std::ranges::find(backends_, device.backend) - backends_.begin()].BetweenBatches(
      device, change);
}

Executors Engine::ExecutorsFor(const ModelVersion& version) {
  using Places = std::vector<std::shared_ptr<LookupExecutor>>;
  const auto join = [&](const ShardPlan& plan, Places places, std::optional<uint32_t> home) {
    if (places.size() == 1) return places[0];
    return std::shared_ptr<LookupExecutor>(
        std::make_shared<Router>(plan, std::move(places), home, merge_buffers_, clock_));
  };
  Places devices;
  for (size_t i = 0; i < batchers_.size(); ++i) {
    devices.push_back(std::make_shared<DeviceExecutor>(batchers_[i], version.devices[i]));
  }
  const std::shared_ptr<LookupExecutor> local = join(version.over_devices, std::move(devices), {});
  const auto [home, count] = version.shard;
  Places shards(count, local);
  for (uint32_t shard = 0; shard < count; ++shard) {
    if (shard != home)
      shards[shard] = NewPeerExecutor(*peers_, version, shard, options_.peer_timeout);
  }

  return {join(version.over_shards, std::move(shards), home), local};
}

void Engine::Enqueue(const RequestView& request, TimePoint deadline, std::stop_token cancelled,
                     LookupDone done) {
  auto pending = Begin(Origin::kClient, deadline, std::move(cancelled), std::move(done));
  if (absl::Status refusal = Pin(request.model, request.model_version, *pending); !refusal.ok()) {
    return Finish({std::move(refusal)}, std::move(pending));
  }
  if (request.model_version == 0) pending->unpinned = request;
  absl::StatusOr<RequestPlan> plan = Admit(request, pending->served->counters, *pending);
  Run(std::move(plan), std::move(pending));
}

void Engine::Enqueue(const PartView& part, TimePoint deadline, std::stop_token cancelled,
                     LookupDone done) {
  auto pending = Begin(Origin::kPeer, deadline, std::move(cancelled), std::move(done));
  absl::StatusOr<RequestPlan> plan = Admit(part, *pending);
  Run(std::move(plan), std::move(pending));
}

std::unique_ptr<Engine::PendingRequest> Engine::Begin(Origin origin, TimePoint deadline,
                                                      std::stop_token cancelled, LookupDone done) {
  auto pending = std::make_unique<PendingRequest>();
  pending->context = {origin, clock_.Now(), deadline, std::move(cancelled), &in_flight_.of(origin)};
  pending->done = std::move(done);
  return pending;
}

absl::Status Engine::Pin(std::string_view model, uint64_t number, PendingRequest& pending) {
  HOTROW_ASSIGN_OR_RETURN(pending.context.model, registry_.FindModel(model));
  pending.outcome.model = pending.context.model;
  HOTROW_ASSIGN_OR_RETURN(std::shared_ptr<ServedVersion> served,
                          registry_.Choose(pending.context.model, number));
  {
    const std::lock_guard lock(mutex_);
    if (draining_) return Unavailable("the server is shutting down");
    ++unanswered_;
  }
  pending.served = std::move(served);
  return pending.context.Check(pending.context.arrived);
}

absl::StatusOr<RequestPlan> Engine::Admit(const RequestView& request,
                                          std::span<IdCounters* const> counters,
                                          PendingRequest& pending) const {
  const ModelVersion& version = *pending.served->version;
  HOTROW_ASSIGN_OR_RETURN(RequestPlan plan, PlanRequest(request, version.schema, limits()));
  HOTROW_RETURN_IF_ERROR(pending.Reserve(InputBytes(request) + plan.lookup_plan.output_bytes));
  HOTROW_RETURN_IF_ERROR(ResolveIds(plan, version, counters));
  pending.outcome.reply.output_type = request.output_type;
  return plan;
}

absl::StatusOr<RequestPlan> Engine::Admit(const PartView& part, PendingRequest& pending) {
  const absl::Status pinned = Pin(part.model, part.model_version, pending);
  if (absl::IsNotFound(pinned))
    return FailedPrecondition("the shards disagree: {}", Message(pinned));
  HOTROW_RETURN_IF_ERROR(pinned);
  const ModelVersion& version = *pending.served->version;
  HOTROW_RETURN_IF_ERROR(CheckAgreement(part, version));
  HOTROW_ASSIGN_OR_RETURN(RequestPlan plan,
                          PlanPart(part, version.over_shards.HeldBy(part.shard), limits()));
  HOTROW_RETURN_IF_ERROR(pending.Reserve(InputBytes(part) + plan.lookup_plan.output_bytes));
  return plan;
}

void Engine::Run(absl::StatusOr<RequestPlan> plan, std::unique_ptr<PendingRequest> pending) {
  if (!plan.ok()) return Finish({plan.status()}, std::move(pending));
  pending->outcome.reply.tensors = std::move(plan->tensors);
  pending->resolved = std::move(plan->resolved);
  pending->outcome.reply.deltas = {pending->served->version->deltas->applied};
  // Copies, since the request may end before Place::Run() returns.
  const RequestContext context = pending->context;
  const std::shared_ptr<ServedVersion> served = pending->served;
  served->executors.of(context.origin)
      ->Run(std::move(plan->lookup_plan), context,
            [this, pending = std::move(pending)](LookupResult answer) mutable {
              Finish(std::move(answer), std::move(pending));
            });
}

bool Engine::FallBack(const absl::Status& refusal, std::unique_ptr<PendingRequest>& pending) {
  std::shared_ptr<ServedVersion> older =
      registry_.Before(pending->context.model, pending->served->version->number);
  if (!older) return false;
  if (const TimePoint now = clock_.Now(); now >= fallbacks_unlogged_until_.load()) {
    fallbacks_unlogged_until_ = now + std::chrono::seconds(10);
    Log(LogLevel::kWarning, "using an older version",
        {{"model", older->version->name},
         {"version", older->version->number},
         {"reason", Message(refusal)}});
  }
  pending->served = std::move(older);
  pending->outcome.reply = {};
  absl::StatusOr<RequestPlan> plan = Admit(*pending->unpinned, {}, *pending);
  // If the older version cannot answer it, the peer's refusal says more.
  if (!plan.ok() && !IsOverloaded(plan.status())) return false;
  Run(std::move(plan), std::move(pending));
  Dispatch();
  return true;
}

void Engine::Finish(LookupResult answer, std::unique_ptr<PendingRequest> pending) {
  if (absl::IsFailedPrecondition(answer.status) && pending->unpinned &&
      FallBack(answer.status, pending))
    return;
  Outcome& outcome = pending->outcome;
  outcome.status = std::move(answer.status);
  outcome.times = answer.times;
  if (outcome.status.ok()) {
    for (size_t i = 0; i < answer.tensors.size(); ++i) {
      outcome.reply.tensors[i].chunks = std::move(answer.tensors[i]);
    }
    outcome.reply.buffers = std::move(answer.buffers);
    outcome.reply.version = pending->served->version;
    outcome.reply.deltas.highest = outcome.reply.version->deltas->begun;
    outcome.reply.deltas.Add(answer.deltas);
  } else {
    outcome.reply = {};  // Frees its room before the caller hears, and perhaps retries.
  }
  const bool was_pinned = pending->served != nullptr;
  pending->done(std::move(outcome));
  pending.reset();
  if (!was_pinned) return;
  const std::lock_guard lock(mutex_);
  if (--unanswered_ == 0 && draining_) answered_.notify_all();
}

void Engine::Dispatch() {
  for (Batcher& batcher : batchers_) batcher.Dispatch();
}

bool Engine::needs_dispatch() const {
  return std::ranges::any_of(batchers_, &Batcher::needs_dispatch);
}

void Engine::Drain() {
  std::unique_lock lock(mutex_);
  draining_ = true;
  lock.unlock();
  for (Batcher& batcher : batchers_) batcher.Drain();
  lock.lock();
  answered_.wait(lock, [this] { return unanswered_ == 0; });
}

size_t Engine::in_flight_bytes() const {
  return in_flight_.of(Origin::kClient).used() + in_flight_.of(Origin::kPeer).used();
}

}  // namespace hotrow
