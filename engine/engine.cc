#include "engine/engine.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/checksum.h"
#include "base/log.h"
#include "base/status.h"
#include "base/system/exhaustion.h"
#include "base/system/pages.h"
#include "base/text.h"
#include "engine/request/request_bags.h"
#include "engine/request/resolve_ids.h"
#include "engine/request/unknown_keys.h"
#include "engine/sharding/router.h"

namespace hotrow {
namespace {

// The most bytes of output buffers that are kept for reuse.
constexpr size_t kOutputPoolSize = 256 * kMiB;

// How long after a refusal the engine counts as overloaded.
constexpr Duration kOverloadMemory = std::chrono::milliseconds(20);

absl::Status CheckAgreement(const PartView& part, const ModelVersion& version) {
  const auto disagree = [&](std::string_view how) {
    return FailedPrecondition("the shards disagree on version {} of model {}: {}", version.number,
                              Quote(version.name), how);
  };
  if (part.fingerprint.model_id != version.id()) {
    return disagree(fmt::format("their checkpoints differ, and have the ids {} and {}",
                                FormatDigest(part.fingerprint.model_id),
                                FormatDigest(version.id())));
  }
  if (part.fingerprint.plan != version.fingerprint.plan) {
    return disagree("their plans differ; check the number of shards and the tables' settings");
  }
  if (part.shard != version.shard.index) {
    return disagree(fmt::format("this process was started with --shard {}", version.shard.index));
  }
  return CheckSameHistory(version, part.position);
}

bool IsSplit(const ModelVersion& version) {
  return version.shard.count > 1 || version.devices.size() > 1;
}

bool HasRowsSplitByColumn(const Reply& reply, const ModelVersion& version) {
  if (!IsSplit(version)) return false;
  return std::ranges::any_of(reply.tensors, [&](const TensorView& tensor) {
    return std::ranges::any_of(tensor.features, [&](const Feature* feature) {
      return version.schema.TableOf(*feature).settings.sharding == Sharding::kColumn;
    });
  });
}

// Leaves the copies to the thread that will score the request, and the rows on the GPU if that will
// read them there. Results that the host must merge, of several ranks or of a long bag's segments,
// are downloaded all the same.
GraphFeed TakeFeed(RequestPlan& plan, const ModelVersion& version, OutputBuffer& output) {
  GraphFeed feed = std::move(plan.feed);
  feed.copies = std::exchange(plan.repeats.list, {});
  std::ranges::copy(std::exchange(plan.lookup_plan.copies.list, {}),
                    std::back_inserter(feed.copies));
  feed.rows_on_device = version.dense->accelerator != nullptr && !IsSplit(version) &&
                        LongBags::BytesFor(plan.lookup_plan.items) == 0;
  if (!feed.rows_on_device) return feed;
  output.PlaceOn(*version.dense->accelerator);
  for (PlannedItem& item : plan.lookup_plan.items) item.output_on_device = true;
  return feed;
}

class DeviceExecutor final : public LookupExecutor {
 public:
  DeviceExecutor(Batcher& batcher, Batcher::ModelQueue& queue, const DeviceTables& device)
      : batcher_(batcher), queue_(queue), device_(device) {}

  void Run(LookupPlan lookup_plan, const RequestContext& context, Done done) override {
    batcher_.Add(queue_, device_, std::move(lookup_plan), context, std::move(done));
  }

 private:
  Batcher& batcher_;
  Batcher::ModelQueue& queue_;
  const DeviceTables& device_;
};

}  // namespace

// A request that has not been answered yet.
struct Engine::PendingRequest {
  absl::Status Reserve(size_t bytes) {
    HOTROW_ASSIGN_OR_RETURN(outcome.reply.reservation, context.budget->Reserve(bytes));
    context.reserved = bytes;
    return absl::OkStatus();
  }

  // Completes the reply, once the lookups have succeeded.
  absl::Status CompleteOutput() {
    HOTROW_RETURN_IF_ERROR(repeats.Run());
    outcome.reply.output = output->lease();
    return absl::OkStatus();
  }

  // A peer is told of unknown keys, since only it knows the request that they came from.
  absl::Status TakeUnknownKeys(std::vector<UnknownKeys> unknown) {
    if (request) return CheckUnknownKeys(unknown, keyed, served->version->schema, served->counters);
    outcome.reply.unknown_keys = std::move(unknown);
    return absl::OkStatus();
  }

  // Frees the row numbers, once no lookup is reading them.
  void ForgetResolved() {
    resolved.clear();
    resolved_reservation = {};
  }

  RequestContext context;
  LookupDone done;
  std::optional<RequestView> request;  // Unset for a peer's part of a request.
  std::shared_ptr<ModelState> model;
  std::shared_ptr<ServedVersion> served;    // Null until the request has been accepted.
  std::optional<ServedVersions> fallbacks;  // Those not tried yet. Unset until a peer refuses.
  std::vector<KeyedSource> keyed;
  Outcome outcome;

  // The plan's items point into these.
  std::optional<OutputBuffer> output;
  std::vector<ResolvedBags> resolved;
  MemoryBudget::Reservation resolved_reservation;
  PlannedCopies repeats;
};

Engine::Engine(const EngineOptions& options, const ModelNames& models, Backends backends,
               Clock& clock, Observer& observer, Peers* peers)
    : options_(options),
      backends_(std::move(backends)),
      clock_(clock),
      observer_(observer),
      peers_(peers),
      memory_pools_{std::make_shared<MemoryPool>(limits().max_in_flight_size),
                    std::make_shared<MemoryPool>(limits().max_in_flight_size)},
      message_budgets_{MemoryBudget::ForNoModel(memory_pools_.of(Origin::kClient)),
                       MemoryBudget::ForNoModel(memory_pools_.of(Origin::kPeer))},
      output_buffers_(std::min(kOutputPoolSize, limits().max_in_flight_size), AllocatePages) {
  if (peers_ != nullptr) part_sender_.emplace(*peers_, options.peer_timeout);
  for (Backend* backend : backends_)
    batchers_.emplace_back(options.batching, *backend, clock, observer);
  if (peers_ != nullptr || backends_.size() > 1) retries_.emplace(clock);
  Models loading;
  for (const std::string& name : models.all) loading.push_back(NewModel(name));
  registry_.Replace(std::move(loading), models.default_model);
}

Engine::~Engine() { Drain(); }

OutputBuffer& Engine::NewOutput(PendingRequest& pending) {
  return pending.output.emplace(output_buffers_, backends_[0]->accelerator());
}

size_t Engine::BytesFor(const RequestPlan& plan) const {
  // The overhead has room for the items of a usual plan. Batching or routing copies each once.
  const size_t more_items =
      std::max(plan.lookup_plan.items.size(), kUsualFeatures) - kUsualFeatures;
  return options_.request_overhead + 2 * more_items * sizeof(PlannedItem) + plan.output_bytes;
}

std::shared_ptr<ModelState> Engine::NewModel(const std::string& name) const {
  return std::make_shared<ModelState>(name, observer_.NewModelObserver(name), memory_pools_,
                                      backends_.size());
}

void Engine::SetModels(const Models& models, const std::string& default_model) {
  const Models before = registry_.All();
  registry_.Replace(models, default_model);
  for (const auto& model : before) {
    if (registry_.Find(model->name()).value_or(nullptr) != model)
      Serve(*model, {.why_empty = NotFound("model {} has been removed", Quote(model->name()))});
  }
  observer_.OnReadiness(registry_.IsReady());
}

void Engine::Serve(ModelState& model, VersionSet versions) {
  model.Serve(
      std::move(versions),
      [&](const ModelVersion& version) { return ExecutorsFor(model, version); }, clock_.Now());
  registry_.OnServed(model);
  observer_.OnReadiness(registry_.IsReady());
}

void Engine::BetweenBatches(const DeviceTables& device, absl::FunctionRef<void()> change) {
  const size_t position = std::ranges::find(backends_, device.backend) - backends_.begin();
  batchers_[position].BetweenBatches(device, change);
}

bool Engine::PeersServe(const ModelVersion& version, uint64_t number,
                        const std::stop_token& stop) const {
  return AllPeersServe(*peers_, version, number, clock_.Now(), stop);
}

void Engine::OnNewDelta(std::function<void()> listener) {
  const MutexLock lock(listener_mutex_);
  new_delta_listener_ = std::move(listener);
}

void Engine::NotePeersDelta(const ModelVersion& version, uint64_t delta) {
  if (!version.deltas->IsNews(delta)) return;
  const MutexLock lock(listener_mutex_);
  if (new_delta_listener_) new_delta_listener_();
}

Executors Engine::ExecutorsFor(ModelState& model, const ModelVersion& version) {
  using PerRank = std::vector<std::shared_ptr<LookupExecutor>>;
  const auto route = [&](const ShardPlan& plan, PerRank executors,
                         std::optional<uint32_t> local_rank) -> std::shared_ptr<LookupExecutor> {
    if (executors.size() == 1) return executors[0];
    return std::make_shared<Router>(plan, std::move(executors), local_rank, output_buffers_,
                                    clock_);
  };
  PerRank devices;
  for (size_t i = 0; i < batchers_.size(); ++i) {
    devices.push_back(
        std::make_shared<DeviceExecutor>(batchers_[i], model.queue(i), version.devices[i]));
  }
  const std::shared_ptr<LookupExecutor> local = route(version.over_devices, std::move(devices), {});
  PerRank shards(version.shard.count, local);
  for (uint32_t shard = 0; shard < shards.size(); ++shard) {
    if (shard != version.shard.index) shards[shard] = part_sender_->NewExecutor(version, shard);
  }
  return {route(version.over_shards, std::move(shards), version.shard.index), local};
}

void Engine::Enqueue(const RequestView& request, TimePoint deadline, std::stop_token cancelled,
                     LookupDone done) {
  auto pending = Begin(Origin::kClient, deadline, std::move(cancelled), std::move(done));
  absl::StatusOr<RequestPlan> plan = CatchExhaustion([&] { return Admit(request, *pending); });
  Run(std::move(plan), std::move(pending));
}

void Engine::Enqueue(const PartView& part, TimePoint deadline, std::stop_token cancelled,
                     LookupDone done) {
  auto pending = Begin(Origin::kPeer, deadline, std::move(cancelled), std::move(done));
  absl::StatusOr<RequestPlan> plan = CatchExhaustion([&] { return Admit(part, *pending); });
  Run(std::move(plan), std::move(pending));
}

std::unique_ptr<Engine::PendingRequest> Engine::Begin(Origin origin, TimePoint deadline,
                                                      std::stop_token cancelled, LookupDone done) {
  auto pending = std::make_unique<PendingRequest>();
  pending->context = {origin, clock_.Now(), deadline, std::move(cancelled)};
  pending->done = std::move(done);
  return pending;
}

absl::Status Engine::FindModel(std::string_view name, PendingRequest& pending) const {
  HOTROW_ASSIGN_OR_RETURN(pending.model, registry_.Find(name));
  pending.context.budget = &pending.model->budget(pending.context.origin);
  return absl::OkStatus();
}

absl::Status Engine::HoldVersion(absl::StatusOr<std::shared_ptr<ServedVersion>> served,
                                 PendingRequest& pending) {
  HOTROW_RETURN_IF_ERROR(served.status());
  {
    const MutexLock lock(mutex_);
    if (draining_) return Unavailable("the server is shutting down");
    ++unanswered_;
  }
  pending.served = *std::move(served);
  return pending.context.Check(pending.context.arrived);
}

absl::StatusOr<RequestPlan> Engine::Admit(const RequestView& request, PendingRequest& pending) {
  absl::StatusOr<std::shared_ptr<ServedVersion>> served;
  // NOT_FOUND means that the model was removed just now. Another may have taken over as the
  // default.
  do {
    HOTROW_RETURN_IF_ERROR(FindModel(request.model, pending));
    served = pending.model->Choose(request.model_version, request.model_id);
  } while (absl::IsNotFound(served.status()));
  HOTROW_RETURN_IF_ERROR(HoldVersion(std::move(served), pending));
  pending.request = request;
  pending.context.is_for_scores = request.dense.has_value();
  return Plan(pending.served->counters, pending);
}

absl::StatusOr<RequestPlan> Engine::Plan(std::span<IdCounters* const> counters,
                                         PendingRequest& pending) {
  const RequestView& request = *pending.request;
  const ModelVersion& version = *pending.served->version;
  HOTROW_ASSIGN_OR_RETURN(RequestPlan plan,
                          PlanRequest(request, version, limits(), NewOutput(pending)));
  HOTROW_RETURN_IF_ERROR(pending.Reserve(BytesFor(plan) + InputBytes(request)));
  HOTROW_RETURN_IF_ERROR(ResolveIds(plan, version, counters, pending.context));
  pending.outcome.reply.output_type = request.output_type;
  if (request.dense) pending.outcome.reply.feed = TakeFeed(plan, version, *pending.output);
  return plan;
}

absl::StatusOr<RequestPlan> Engine::Admit(const PartView& part, PendingRequest& pending) {
  if (const absl::Status found = FindModel(part.model, pending); !found.ok())
    return FailedPrecondition("the shards disagree: {}", Message(found));
  // A part with no items asks what this shard has moved on to, so previous configs do not count.
  HOTROW_RETURN_IF_ERROR(HoldVersion(
      part.items.empty() ? pending.model->Choose(part.model_version)
                         : pending.model->ChooseForPeer(part.model_version, part.fingerprint),
      pending));
  const ModelVersion& version = *pending.served->version;
  HOTROW_RETURN_IF_ERROR(CheckAgreement(part, version));
  NotePeersDelta(version, part.position.delta);
  HOTROW_ASSIGN_OR_RETURN(RequestPlan plan, PlanPart(part, version.over_shards.HeldBy(part.shard),
                                                     limits(), NewOutput(pending)));
  HOTROW_RETURN_IF_ERROR(pending.Reserve(BytesFor(plan) + InputBytes(part)));
  return plan;
}

void Engine::Run(absl::StatusOr<RequestPlan> plan, std::unique_ptr<PendingRequest> pending) {
  if (!plan.ok()) return Finish({plan.status()}, std::move(pending));
  pending->outcome.reply.tensors = std::move(plan->tensors);
  pending->resolved = std::move(plan->resolved);
  pending->resolved_reservation = std::move(plan->resolved_reservation);
  pending->keyed = std::move(plan->keyed);
  pending->repeats = std::move(plan->repeats);
  pending->outcome.reply.deltas = {pending->served->version->deltas->applied()};
  // These are copied because the request may end before LookupExecutor::Run() returns.
  const RequestContext context = pending->context;
  const std::shared_ptr<ServedVersion> served = pending->served;
  served->executors.of(context.origin)
      ->Run(std::move(plan->lookup_plan), context,
            [this, pending = std::move(pending)](LookupResult result) mutable {
              pending->ForgetResolved();
              if (!RetryOnFallback(result.status, pending))
                Finish(std::move(result), std::move(pending));
            });
}

bool Engine::RetryOnFallback(const absl::Status& refusal,
                             std::unique_ptr<PendingRequest>& pending) {
  if (!absl::IsFailedPrecondition(refusal) || !pending->request) return false;
  if (!pending->fallbacks)
    pending->fallbacks = pending->model->FallbacksFor(pending->request->model_version,
                                                      pending->request->model_id, *pending->served);
  for (ServedVersions& untried = *pending->fallbacks; !untried.empty();) {
    pending->served = untried.front();
    untried.erase(untried.begin());
    pending->outcome.reply = {};
    absl::StatusOr<RequestPlan> plan = Plan({}, *pending);
    // This version may lack a feature, say. If none fits, the peer's refusal explains the most.
    if (!plan.ok() && !IsOverloaded(plan.status())) continue;
    if (fallback_log_limiter_.Admit(clock_.Now())) {
      Log(LogLevel::kWarning, "using an older version",
          {{"model", pending->model->name()},
           {"version", pending->served->version->number},
           {"reason", Message(refusal)}});
    }
    Run(std::move(plan), std::move(pending));
    Dispatch();
    return true;
  }
  return false;
}

void Engine::RetryOnceShardsAreLevel(std::unique_ptr<PendingRequest> pending) {
  const TimePoint now = clock_.Now();
  const Duration waited = now - pending->context.arrived;
  const TimePoint next = now + std::max<Duration>(waited / 4, std::chrono::milliseconds(1));
  const DeltaRange deltas = std::exchange(pending->outcome.reply, {}).deltas;
  pending->output.reset();
  if (next >= pending->context.deadline || waited >= options_.peer_timeout) {
    return Finish(
        {Unavailable("a table is split by column, and its parts are still between deltas {} and {}",
                     deltas.lowest, deltas.highest)},
        std::move(pending));
  }
  retries_->Add(next, [this, pending = std::move(pending)]() mutable {
    // Its copy of the version may have been replaced, and would then get no more deltas.
    const RequestView& request = *pending->request;
    pending->served =
        pending->model->Choose(request.model_version, request.model_id).value_or(pending->served);
    pending->fallbacks.reset();
    absl::StatusOr<RequestPlan> plan = Plan({}, *pending);
    Run(std::move(plan), std::move(pending));
    Dispatch();
  });
}

void Engine::Finish(LookupResult result, std::unique_ptr<PendingRequest> pending) {
  Outcome& outcome = pending->outcome;
  if (result.status.ok()) {
    const ModelVersion& version = *pending->served->version;
    DeltaRange& deltas = outcome.reply.deltas;
    deltas.highest = version.deltas->begun();
    deltas.Add(result.deltas);
    NotePeersDelta(version, deltas.highest);
    if (deltas.lowest != deltas.highest && HasRowsSplitByColumn(outcome.reply, version))
      return RetryOnceShardsAreLevel(std::move(pending));
    result.status = pending->TakeUnknownKeys(std::move(result.unknown_keys));
  }
  if (IsOverloaded(result.status)) NoteOverload();
  outcome.status = result.status.ok() ? pending->CompleteOutput() : std::move(result.status);
  pending->output.reset();
  outcome.model = std::move(pending->model);
  outcome.times = result.times;
  if (outcome.status.ok()) {
    outcome.reply.version = pending->served->version;
  } else {
    outcome.reply = {};  // Frees its memory before the caller hears, and perhaps tries again.
  }
  const bool was_accepted = pending->served != nullptr;
  pending->done(std::move(outcome));
  pending.reset();
  if (!was_accepted) return;
  const MutexLock lock(mutex_);
  if (--unanswered_ == 0 && draining_) answered_.NotifyAll();
}

void Engine::Dispatch(Dispatcher caller) {
  // The peers come first, so that they work while this shard does.
  if (part_sender_) part_sender_->Dispatch();
  for (Batcher& batcher : batchers_) batcher.Dispatch(caller);
}

bool Engine::needs_dispatch() const {
  return (part_sender_ && part_sender_->needs_dispatch()) ||
         std::ranges::any_of(batchers_, &Batcher::needs_dispatch);
}

void Engine::Drain() {
  {
    const MutexLock lock(mutex_);
    draining_ = true;
  }
  if (part_sender_) part_sender_->Dispatch();
  for (Batcher& batcher : batchers_) batcher.Drain();
  const MutexLock lock(mutex_);
  while (unanswered_ > 0) answered_.Wait(mutex_);
}

size_t Engine::in_flight_bytes() const {
  return memory_pools_.of(Origin::kClient)->used() + memory_pools_.of(Origin::kPeer)->used();
}

std::optional<Outcome> Engine::RefuseUnread(TimePoint deadline) {
  const std::shared_ptr<ModelState> model = registry_.Only();
  if (!model) return std::nullopt;
  const RequestContext context{Origin::kClient, clock_.Now(), deadline};
  absl::Status refusal;
  for (size_t i = 0; i < batchers_.size(); ++i) {
    refusal = batchers_[i].CheckHasRoom(model->queue(i), context);
    if (refusal.ok()) break;
  }
  if (!refusal.ok()) NoteOverload();
  // A small request might still fit, so this refusal must not prolong the overload.
  if (refusal.ok()) refusal = memory_pools_.of(Origin::kClient)->CheckNotNearlyFull();
  if (refusal.ok()) return std::nullopt;
  return Outcome{.status = std::move(refusal), .model = model};
}

void Engine::NoteOverload() {
  overloaded_until_.store(clock_.Now() + kOverloadMemory, std::memory_order_relaxed);
}

Duration Engine::BacklogInOverload() const {
  Duration least = Duration::max();
  for (const Batcher& batcher : batchers_) least = std::min(least, batcher.backlog());
  const bool is_overloaded =
      least > Duration::zero() && clock_.Now() < overloaded_until_.load(std::memory_order_relaxed);
  return is_overloaded ? least : Duration::zero();
}

size_t Engine::message_bytes() const {
  return message_budgets_.of(Origin::kClient)->used() + message_budgets_.of(Origin::kPeer)->used();
}

}  // namespace hotrow
