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

class DevicePlace final : public Place {
 public:
  DevicePlace(Batcher& batcher, const DeviceShare& share) : batcher_(batcher), share_(share) {}

  void Run(Work work, const Terms& terms, Done done) override {
    batcher_.Add(share_, work, terms, std::move(done));
  }

 private:
  Batcher& batcher_;
  const DeviceShare& share_;
};

}  // namespace

// A request that has not been answered yet.
struct Engine::Pending {
  absl::Status Reserve(size_t bytes) {
    HOTROW_ASSIGN_OR_RETURN(outcome.reply.share, terms.budget->Reserve(terms.model, bytes));
    terms.reserved = bytes;
    return absl::OkStatus();
  }

  Terms terms;
  LookupDone done;
  std::shared_ptr<Published> published;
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
      catalog_(std::move(models),
               [this](const ModelVersion& version) { return EntriesFor(version); }),
      in_flight_{Budget(limits().max_in_flight_size, catalog_.size()),
                 Budget(limits().max_in_flight_size, catalog_.size())},
      merge_buffers_(kMergePoolSize, AllocatePages) {
  for (Backend* backend : backends_)
    batchers_.emplace_back(options.batching, catalog_.size(), *backend, clock, observer);
}

Engine::~Engine() { Drain(); }

void Engine::Serve(const Lineup& lineup) {
  if (catalog_.Serve(lineup, clock_.Now())) observer_.OnLoaded();
}

void Engine::BetweenBatches(const DeviceShare& share, absl::FunctionRef<void()> change) {
  batchers_[std::ranges::find(backends_, share.backend) - backends_.begin()].BetweenBatches(share,
                                                                                            change);
}

Entries Engine::EntriesFor(const ModelVersion& version) {
  using Places = std::vector<std::shared_ptr<Place>>;
  const auto join = [&](const ShardPlan& plan, Places places, std::optional<uint32_t> home) {
    if (places.size() == 1) return places[0];
    return std::shared_ptr<Place>(
        std::make_shared<Router>(plan, std::move(places), home, merge_buffers_, clock_));
  };
  Places devices;
  for (size_t i = 0; i < batchers_.size(); ++i) {
    devices.push_back(std::make_shared<DevicePlace>(batchers_[i], version.devices[i]));
  }
  const std::shared_ptr<Place> local = join(version.over_devices, std::move(devices), {});
  const auto [home, count] = version.shard;
  Places shards(count, local);
  for (uint32_t shard = 0; shard < count; ++shard) {
    if (shard != home) shards[shard] = NewPeerPlace(*peers_, version, shard, options_.peer_timeout);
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
  absl::StatusOr<RequestPlan> plan = Admit(request, pending->published->counters, *pending);
  Run(std::move(plan), std::move(pending));
}

void Engine::Enqueue(const PartView& part, TimePoint deadline, std::stop_token cancelled,
                     LookupDone done) {
  auto pending = Begin(Origin::kPeer, deadline, std::move(cancelled), std::move(done));
  absl::StatusOr<RequestPlan> plan = Admit(part, *pending);
  Run(std::move(plan), std::move(pending));
}

std::unique_ptr<Engine::Pending> Engine::Begin(Origin origin, TimePoint deadline,
                                               std::stop_token cancelled, LookupDone done) {
  auto pending = std::make_unique<Pending>();
  pending->terms = {origin, clock_.Now(), deadline, std::move(cancelled), &in_flight_.of(origin)};
  pending->done = std::move(done);
  return pending;
}

absl::Status Engine::Pin(std::string_view model, uint64_t number, Pending& pending) {
  HOTROW_ASSIGN_OR_RETURN(pending.terms.model, catalog_.FindModel(model));
  pending.outcome.model = pending.terms.model;
  HOTROW_ASSIGN_OR_RETURN(std::shared_ptr<Published> published,
                          catalog_.Choose(pending.terms.model, number));
  {
    const std::lock_guard lock(mutex_);
    if (draining_) return Unavailable("the server is shutting down");
    ++unanswered_;
  }
  pending.published = std::move(published);
  return pending.terms.Check(pending.terms.arrived);
}

absl::StatusOr<RequestPlan> Engine::Admit(const RequestView& request,
                                          std::span<IdCounters* const> counters,
                                          Pending& pending) const {
  const ModelVersion& version = *pending.published->version;
  HOTROW_ASSIGN_OR_RETURN(RequestPlan plan, PlanRequest(request, version.schema, limits()));
  HOTROW_RETURN_IF_ERROR(pending.Reserve(InputBytes(request) + plan.work.output_bytes));
  HOTROW_RETURN_IF_ERROR(ResolveIds(plan, version, counters));
  pending.outcome.reply.output_type = request.output_type;
  return plan;
}

absl::StatusOr<RequestPlan> Engine::Admit(const PartView& part, Pending& pending) {
  const absl::Status pinned = Pin(part.model, part.model_version, pending);
  if (absl::IsNotFound(pinned))
    return FailedPrecondition("the shards disagree: {}", Message(pinned));
  HOTROW_RETURN_IF_ERROR(pinned);
  const ModelVersion& version = *pending.published->version;
  HOTROW_RETURN_IF_ERROR(CheckAgreement(part, version));
  HOTROW_ASSIGN_OR_RETURN(RequestPlan plan,
                          PlanPart(part, version.over_shards.HeldBy(part.shard), limits()));
  HOTROW_RETURN_IF_ERROR(pending.Reserve(InputBytes(part) + plan.work.output_bytes));
  return plan;
}

void Engine::Run(absl::StatusOr<RequestPlan> plan, std::unique_ptr<Pending> pending) {
  if (!plan.ok()) return Finish({plan.status()}, std::move(pending));
  pending->outcome.reply.tensors = std::move(plan->tensors);
  pending->resolved = std::move(plan->resolved);
  pending->outcome.reply.deltas = {pending->published->version->deltas->applied};
  // Copies, since the request may end before Place::Run() returns.
  const Terms terms = pending->terms;
  const std::shared_ptr<Published> published = pending->published;
  published->entries.of(terms.origin)
      ->Run(std::move(plan->work), terms,
            [this, pending = std::move(pending)](Answer answer) mutable {
              Finish(std::move(answer), std::move(pending));
            });
}

bool Engine::FallBack(const absl::Status& refusal, std::unique_ptr<Pending>& pending) {
  std::shared_ptr<Published> older =
      catalog_.Before(pending->terms.model, pending->published->version->number);
  if (!older) return false;
  if (const TimePoint now = clock_.Now(); now >= fallbacks_unlogged_until_.load()) {
    fallbacks_unlogged_until_ = now + std::chrono::seconds(10);
    Log(LogLevel::kWarning, "using an older version",
        {{"model", older->version->name},
         {"version", older->version->number},
         {"reason", Message(refusal)}});
  }
  pending->published = std::move(older);
  pending->outcome.reply = {};
  absl::StatusOr<RequestPlan> plan = Admit(*pending->unpinned, {}, *pending);
  // If the older version cannot answer it, the peer's refusal says more.
  if (!plan.ok() && !IsOverloaded(plan.status())) return false;
  Run(std::move(plan), std::move(pending));
  Dispatch();
  return true;
}

void Engine::Finish(Answer answer, std::unique_ptr<Pending> pending) {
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
    outcome.reply.version = pending->published->version;
    outcome.reply.deltas.highest = outcome.reply.version->deltas->begun;
    outcome.reply.deltas.Add(answer.deltas);
  } else {
    outcome.reply = {};  // Frees its room before the caller hears, and perhaps retries.
  }
  const bool was_pinned = pending->published != nullptr;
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
