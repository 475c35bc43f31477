#include "scoring/ranker.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/system/pages.h"
#include "base/system/resources.h"
#include "base/threads/priority.h"
#include "engine/batching/queue_limits.h"

namespace hotrow {
namespace {

// The most bytes of idle buffers for inputs that are kept for reuse.
constexpr size_t kInputPoolSize = 64 * kMiB;

bool HasWork(const ScoreQueue& queue) { return queue.can_begin_run() || queue.can_begin_lookups(); }

}  // namespace

Ranker::Ranker(const ScoringOptions& options, Engine& engine, Clock& clock, Executor answerer)
    : options_(options),
      engine_(engine),
      clock_(clock),
      answerer_(std::move(answerer)),
      input_buffers_(kInputPoolSize, AllocatePages),
      run_memory_(std::make_shared<MemoryPool>(engine.limits().max_in_flight_size)),
      pacer_(options.cpu_limit),
      alarm_(clock.NewAlarm([this] { return DropExpired(); })) {
  for (size_t i = 0; i < options.threads; ++i) threads_.emplace_back([this] { Work(); });
}

Ranker::~Ranker() {
  Drain();
  const MutexLock lock(mutex_);
  stopping_ = true;
  has_work_.NotifyAll();
}

void Ranker::Drain() {
  const MutexLock lock(mutex_);
  draining_ = true;
  while (unanswered_ > 0) answered_.Wait(mutex_);
}

void Ranker::Enqueue(const RequestView& view, TimePoint deadline, std::stop_token cancelled,
                     LookupDone done) {
  const auto state = engine_.registry().Find(view.model);
  if (!state.ok()) return done({.status = state.status()});
  auto request = std::make_shared<ScoreRequest>(
      view, *state, RequestContext{Origin::kClient, clock_.Now(), deadline, std::move(cancelled)},
      engine_.limits().max_response_size, std::move(done));
  std::shared_ptr<Model> model;
  {
    const MutexLock lock(mutex_);
    ++unanswered_;
    model = ModelOf(*state);
    const absl::StatusOr<bool> begins =
        draining_ ? Unavailable("the server is shutting down") : model->queue.Admit(request);
    if (request->status = begins.status(); !begins.ok()) {
      ScoreRequests refused = {std::move(request)};
      return Finish(refused);
    }
    if (!*begins) return alarm_->RingBy(deadline);
  }
  BeginLookup(std::move(model), std::move(request));
}

std::shared_ptr<Ranker::Model> Ranker::ModelOf(const std::shared_ptr<const ModelState>& state) {
  for (const auto& model : models_) {
    if (!model->state.owner_before(state) && !state.owner_before(model->state)) return model;
  }
  std::erase_if(models_, [](const auto& model) {
    return model.use_count() == 1 && model->state.expired() && !HasWork(model->queue);
  });
  return models_.emplace_front(std::make_shared<Model>(
      Model{state, std::make_shared<MemoryBudget>(run_memory_), ScoreQueue(options_)}));
}

void Ranker::BeginLookup(std::shared_ptr<Model> model, std::shared_ptr<ScoreRequest> request) {
  request->BeginLookup(clock_.Now());
  // These are copied because the request may end before Enqueue() returns.
  const RequestView view = request->view();
  RequestContext context = request->context();
  engine_.Enqueue(
      view, context.deadline, std::move(context.cancelled),
      [this, model = std::move(model), request = std::move(request)](Outcome outcome) mutable {
        request->status = request->EndLookup(std::move(outcome), clock_.Now());
        EndLookup(*model, std::move(request));
      });
}

void Ranker::EndLookup(Model& model, std::shared_ptr<ScoreRequest> request) {
  const MutexLock lock(mutex_);
  if (request->status.ok()) alarm_->RingBy(request->context().deadline);
  ScoreRequests ended;
  model.queue.EndLookup(std::move(request), ended);
  if (HasWork(model.queue)) has_work_.NotifyOne();
  Finish(ended);
}

void Ranker::Work() {
  LowerPriority(Priority::kScoring);
  const MutexLock lock(mutex_);
  while (!stopping_) {
    const auto turn = std::ranges::find_if(models_, HasWork, &Model::queue);
    if (turn == models_.end()) {
      has_work_.Wait(mutex_);
      continue;
    }
    const std::shared_ptr<Model> model = std::move(*turn);
    models_.erase(turn);
    models_.push_back(model);
    if (model->queue.can_begin_lookups()) BeginLookups(model);
    RunOnce(*model);
    PauseForCpuLimit();
  }
}

void Ranker::PauseForCpuLimit() {
  const Duration pause =
      pacer_ ? pacer_->PauseAt(clock_.Now(), ProcessCpuTime()) : Duration::zero();
  if (pause == Duration::zero()) return;
  const MutexUnlock unlock(mutex_);
  std::this_thread::sleep_for(pause);
}

void Ranker::BeginLookups(const std::shared_ptr<Model>& model) {
  ScoreRequests requests = model->queue.BeginLookups();
  const MutexUnlock unlock(mutex_);
  for (auto& request : requests) BeginLookup(model, std::move(request));
  engine_.Dispatch(Dispatcher::kScoringThread);
}

void Ranker::RunOnce(Model& model) {
  ScoreRequests ended;
  std::vector<RunEntry> entries = model.queue.BeginRun(clock_.Now(), ended);
  if (entries.empty()) return Finish(ended);
  const auto run = runs_.insert(runs_.end(), Run{std::move(entries)});
  for (const RunEntry& entry : run->entries)
    run->deadline = std::max(run->deadline, entry.request->context().deadline);
  if (HasWork(model.queue)) has_work_.NotifyOne();
  Finish(ended);
  {
    const MutexUnlock unlock(mutex_);
    Execute(*run, *model.run_budget);
  }
  model.queue.EndRun(run->entries, clock_.Now(), ended);
  runs_.erase(run);
  if (!answerer_ || ended.size() < 2) return Finish(ended);
  const MutexUnlock unlock(mutex_);
  answerer_([this, ended = std::move(ended)]() mutable {
    const MutexLock lock(mutex_);
    Finish(ended);
  });
}

void Ranker::Execute(Run& run, MemoryBudget& budget) {
  // A run is stopped for a cancellation only if it has one request. One that has several is short.
  const std::stop_callback on_cancel(
      run.entries.size() == 1 ? run.entries[0].request->context().cancelled : std::stop_token(),
      [&] { run.stop.request_stop(); });
  RunDense(run.entries, {run.stop.get_token(), budget}, input_buffers_);
  for (RunEntry& entry : run.entries) {
    if (entry.status.ok() || !run.stop.stop_requested()) continue;
    entry.status = clock_.Now() < run.deadline
                       ? Cancelled("the caller cancelled")
                       : DeadlineExceeded("the deadline passed while the dense half ran");
  }
}

void Ranker::Finish(ScoreRequests& ended) {
  const size_t count = ended.size();
  if (count == 0) return;
  {
    const MutexUnlock unlock(mutex_);
    const TimePoint now = clock_.Now();
    for (const auto& request : ended) request->Finish(now);
    ended.clear();
  }
  unanswered_ -= count;
  if (unanswered_ == 0) answered_.NotifyAll();
}

TimePoint Ranker::DropExpired() {
  const MutexLock lock(mutex_);
  const TimePoint now = clock_.Now();
  TimePoint earliest = kNever;
  ScoreRequests ended;
  for (const auto& model : models_) {
    earliest = std::min(earliest, model->queue.DropExpired(now, ended));
    if (HasWork(model->queue)) has_work_.NotifyOne();
  }
  for (Run& run : runs_) {
    if (now >= run.deadline) {
      run.stop.request_stop();
    } else {
      earliest = std::min(earliest, run.deadline);
    }
  }
  Finish(ended);
  return std::max(earliest, now + kExpiryInterval);
}

}  // namespace hotrow
