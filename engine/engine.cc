#include "engine/engine.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "cache/monitor.h"
#include "engine/resolve_ids.h"

namespace hotrow {
namespace {

size_t BytesOf(const RequestView& request) {
  size_t bytes = request.batch_sizes.size_bytes() + request.lengths.size_bytes() +
                 request.ids.size_bytes() + request.weights.size_bytes();
  const auto add_names = [&](NameList names) {
    for (const std::string_view name : names) bytes += sizeof(std::string) + name.size();
  };
  add_names(request.features);
  std::ranges::for_each(request.outputs, add_names);
  return bytes;
}

}  // namespace

struct Engine::Published {
  std::shared_ptr<const ModelVersion> version;
  std::vector<IdCounters> counters;  // Per table.
};

Engine::Engine(const EngineOptions& options, std::vector<std::string> models, Backend& backend,
               Clock& clock, Observer& observer)
    : options_(options),
      names_(std::move(models)),
      backend_(backend),
      clock_(clock),
      in_flight_(options.limits.max_in_flight_size),
      published_(names_.size()),
      batcher_(options.batching, backend, clock, observer) {}

Engine::~Engine() = default;

void Engine::Publish(std::shared_ptr<const ModelVersion> version) {
  const size_t model = FindModel(version->name).value();
  std::vector<IdCounters> counters(version->schema.tables().size());
  const std::lock_guard lock(mutex_);
  assert(!published_[model]);
  published_[model] =
      std::make_shared<Published>(Published{std::move(version), std::move(counters)});
}

void Engine::Enqueue(const RequestView& request, TimePoint deadline, const Cancellation& cancelled,
                     LookupDone done) {
  auto job = std::make_shared<Job>();
  job->arrived = clock_.Now();
  job->deadline = deadline;
  job->cancelled = &cancelled;
  job->done = std::move(done);

  Outcome refusal;
  refusal.status = Admit(request, job, refusal);
  if (refusal.status.ok()) return;
  job->reply = {};
  job->done(std::move(refusal));
}

absl::Status Engine::Admit(const RequestView& request, std::shared_ptr<Job>& job,
                           Outcome& refusal) {
  HOTROW_ASSIGN_OR_RETURN(job->model, FindModel(request.model));
  refusal.model = job->model;
  const std::shared_ptr<Published> published = PublishedAt(job->model);
  if (!published) return Unavailable("model {} is still loading", Quote(names_[job->model]));
  const ModelVersion& version = *published->version;
  if (request.model_version != 0 && request.model_version != version.number) {
    return FailedPrecondition("version {} of model {} is not loaded; version {} is",
                              request.model_version, Quote(version.name), version.number);
  }
  HOTROW_RETURN_IF_ERROR(job->Check(job->arrived));
  HOTROW_ASSIGN_OR_RETURN(RequestPlan plan, PlanRequest(request, version.schema, limits()));

  const size_t bytes = BytesOf(request) + plan.output_bytes;
  if (bytes > limits().max_in_flight_size) {
    return ResourceExhausted(
        "the request and its reply take {} bytes; limits.max_in_flight_size is {}", bytes,
        FormatSize(limits().max_in_flight_size));
  }
  std::optional<Budget::Share> share = in_flight_.Reserve(bytes);
  if (!share) {
    refusal.overloaded = true;
    return Unavailable("overloaded: {} more would pass limits.max_in_flight_size, which is {}",
                       FormatSize(bytes), FormatSize(limits().max_in_flight_size));
  }
  HOTROW_RETURN_IF_ERROR(ResolveIds(plan, version.schema, published->counters));

  job->pieces = CutIntoPieces(plan, options_.batching.cap());
  job->resolved_ids = std::move(plan.resolved_ids);
  job->reply = {.tensors = std::move(plan.tensors),
                .output_type = request.output_type,
                .version = published->version,
                .share = *std::move(share)};
  job->reply.buffers.resize(job->pieces.size());
  if (job->pieces.empty()) {
    job->Finish(job->arrived);
    return absl::OkStatus();
  }

  const Batcher::Admission admission = batcher_.Add(job);
  if (admission == Batcher::Admission::kQueued) return absl::OkStatus();
  if (admission == Batcher::Admission::kDraining) return Unavailable("the server is shutting down");
  refusal.overloaded = true;
  return Unavailable("overloaded: the queue is at batching.max_queued_requests, which is {}",
                     options_.batching.max_queued_requests);
}

EngineSnapshot Engine::Snapshot() const {
  EngineSnapshot snapshot{.in_flight_bytes = in_flight_.used()};
  for (size_t i = 0; i < names_.size(); ++i) {
    const std::shared_ptr<Published> published = PublishedAt(i);
    if (!published) continue;
    EngineSnapshot::Model model{i, published->version};
    for (const IdCounters& table : published->counters) {
      model.tables.push_back({table.ids, table.unknown_ids});
    }
    if (model.version->cache) model.cache = model.version->cache->Read(clock_.Now());
    snapshot.models.push_back(std::move(model));
  }
  return snapshot;
}

absl::StatusOr<size_t> Engine::FindModel(std::string_view name) const {
  if (name.empty() && names_.size() == 1) return 0;
  if (const auto found = std::ranges::find(names_, name); found != names_.end()) {
    return found - names_.begin();
  }
  if (name.empty()) {
    return InvalidArgument("the request must name its model, since there are {}: {}", names_.size(),
                           Printable(fmt::to_string(fmt::join(names_, ", "))));
  }
  const std::vector<std::string_view> names(names_.begin(), names_.end());
  return NotFound("unknown model {}; {}", Quote(name), Suggest(name, names));
}

std::shared_ptr<Engine::Published> Engine::PublishedAt(size_t model) const {
  const std::lock_guard lock(mutex_);
  return published_[model];
}

}  // namespace hotrow
