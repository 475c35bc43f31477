#include "scoring/ranker.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/bits.h"
#include "base/status.h"
#include "base/system/pages.h"
#include "base/threads/priority.h"
#include "engine/batching/queue_limits.h"

namespace hotrow {
namespace {

// The most bytes of idle buffers for inputs that are kept for reuse.
constexpr size_t kInputPoolSize = 64 * kMiB;

// How far a run looks down its queue for requests that can share it.
constexpr size_t kMaxPassedOver = 32;

bool HasRequests(const auto& queue) { return !queue->requests.empty(); }

}  // namespace

Ranker::Ranker(const ScoringOptions& options, Engine& engine, Clock& clock)
    : options_(options),
      engine_(engine),
      clock_(clock),
      input_buffers_(kInputPoolSize, AllocatePages),
      run_budget_(std::make_shared<MemoryBudget>(
          std::make_shared<MemoryPool>(engine.limits().max_in_flight_size))),
      alarm_(clock.NewAlarm([this] { return DropExpired(); })) {
  for (size_t i = 0; i < options.threads; ++i) threads_.emplace_back([this] { Work(); });
}

Ranker::~Ranker() {
  Drain();
  const MutexLock lock(mutex_);
  stopping_ = true;
  queued_.NotifyAll();
}

void Ranker::Drain() {
  engine_.Drain();
  const MutexLock lock(mutex_);
  while (unanswered_ > 0) answered_.Wait(mutex_);
}

void Ranker::Enqueue(const RequestView& request, TimePoint deadline, std::stop_token cancelled,
                     LookupDone done) {
  RequestContext context{Origin::kClient, clock_.Now(), deadline, cancelled};
  // The queue is looked at before the lookup too, so that a refusal costs no work.
  if (const auto model = engine_.registry().Find(request.model); model.ok()) {
    const absl::Status room = [&] {
      const MutexLock lock(mutex_);
      return CheckRoom(QueueOf(*model), context);
    }();
    if (!room.ok()) return done({.status = room, .model = *model});
  }
  engine_.Enqueue(
      request, deadline, std::move(cancelled),
      [this, context = std::move(context), done = std::move(done)](Outcome outcome) mutable {
        OnLookedUp(std::move(outcome), std::move(context), std::move(done));
      });
}

void Ranker::OnLookedUp(Outcome outcome, RequestContext context, LookupDone done) {
  if (!outcome.status.ok()) return done(std::move(outcome));
  const auto request =
      std::make_shared<ScoreRequest>(std::move(outcome), std::move(context), clock_.Now(),
                                     engine_.limits().max_response_size, std::move(done));
  const MutexLock lock(mutex_);
  ++unanswered_;
  ModelQueue& queue = QueueOf(request->model());
  if (request->status = CheckRoom(queue, request->context()); !request->status.ok()) {
    Requests refused = {request};
    return Finish(refused);
  }
  queue.requests.push_back(request);
  queue.cost += CostOf(*request);
  alarm_->RingBy(request->context().deadline);
  const MutexUnlock unlock(mutex_);  // So that the thread which wakes need not wait for it.
  queued_.NotifyOne();
}

Ranker::ModelQueue& Ranker::QueueOf(const std::shared_ptr<const ModelState>& model) {
  for (const auto& queue : queues_) {
    if (!queue->model.owner_before(model) && !model.owner_before(queue->model)) return *queue;
  }
  std::erase_if(queues_, [](const auto& queue) { return queue->model.expired(); });
  return *queues_.emplace_front(std::make_shared<ModelQueue>(ModelQueue{model}));
}

absl::Status Ranker::CheckRoom(const ModelQueue& queue, const RequestContext& context) const {
  // The models that have requests take turns, so each gets about an equal part of the threads.
  const size_t busy_models =
      std::ranges::count_if(queues_, HasRequests<std::shared_ptr<ModelQueue>>);
  const Duration wait = queue.throughput.TimeFor(queue.cost * busy_models / options_.threads);
  return CheckQueueHasRoom(queue.requests.size(), options_.max_queued_requests, wait, context);
}

size_t Ranker::NextSamples(const ScoreRequest& request) const {
  const size_t left = request.feed().samples - request.next_sample;
  if (!request.dense().signature.is_batchable || left == 0) return left;
  return CeilDiv(left, CeilDiv(left, options_.max_samples));  // Runs of about equal size.
}

size_t Ranker::CostOf(const ScoreRequest& request) const {
  const size_t samples = request.feed().samples;
  return std::clamp<size_t>(
      samples, 1, request.dense().signature.is_batchable ? options_.max_samples : SIZE_MAX);
}

void Ranker::Work() {
  LowerPriority(Priority::kScoring);
  const MutexLock lock(mutex_);
  while (!stopping_) {
    const auto turn = std::ranges::find_if(queues_, HasRequests<std::shared_ptr<ModelQueue>>);
    if (turn == queues_.end()) {
      queued_.Wait(mutex_);
      continue;
    }
    queues_.splice(queues_.end(), queues_, turn);
    const auto run = runs_.insert(runs_.end(), Run{.queue = *turn, .started = clock_.Now()});
    Requests ended;
    Fill(*run, ended);
    if (HasRequests(run->queue)) queued_.NotifyOne();
    Finish(ended);
    if (!run->entries.empty()) {
      const MutexUnlock unlock(mutex_);
      Execute(*run);
    }
    Complete(*run, ended);
    runs_.erase(run);
    Finish(ended);
  }
}

void Ranker::Fill(Run& run, Requests& ended) {
  ModelQueue& queue = *run.queue;
  size_t samples = 0;
  size_t passed_over = 0;
  for (auto next = queue.requests.begin(); next != queue.requests.end();) {
    ScoreRequest& request = **next;
    if (request.status.Update(request.context().Check(run.started)); !request.status.ok()) {
      next = Dequeue(queue, next, ended);
      continue;
    }
    const size_t count = NextSamples(request);
    if (!run.entries.empty() && !request.CanShareRunWith(*run.entries[0].request)) {
      if (++passed_over > kMaxPassedOver) return;
      ++next;
      continue;
    }
    if (!run.entries.empty() && samples + count > options_.max_samples) return;
    run.entries.push_back({*next, {request.next_sample, count}});
    run.deadline = std::max(run.deadline, request.context().deadline);
    samples += count;
    ++request.holders;
    if (!request.started) request.started = run.started;
    if (request.next_sample += count; request.next_sample < request.feed().samples)
      return queue.requests.splice(queue.requests.end(), queue.requests, next);
    next = Dequeue(queue, next, ended);
  }
}

void Ranker::Execute(Run& run) {
  // A run that has several requests is short, since its graph is batchable.
  const std::stop_callback on_cancel(
      run.entries.size() == 1 ? run.entries[0].request->context().cancelled : std::stop_token(),
      [&] { run.stop.request_stop(); });
  RunDense(run.entries, {run.stop.get_token(), *run_budget_}, input_buffers_);
}

void Ranker::Complete(Run& run, Requests& ended) {
  const TimePoint now = clock_.Now();
  const bool was_stopped = run.stop.stop_requested();
  size_t cost = 0;
  for (RunEntry& entry : run.entries) {
    ScoreRequest& request = *entry.request;
    cost += std::max<size_t>(entry.samples.count, 1);
    if (was_stopped && !entry.status.ok()) {
      entry.status = now < run.deadline
                         ? Cancelled("the caller cancelled")
                         : DeadlineExceeded("the deadline passed while the dense half ran");
    }
    request.status.Update(entry.status);
    if (--request.holders == 0) ended.push_back(std::move(entry.request));
  }
  run.queue->throughput.Record(cost, now - run.started);
}

Ranker::Requests::iterator Ranker::Dequeue(ModelQueue& queue, Requests::iterator request,
                                           Requests& ended) {
  queue.cost -= CostOf(**request);
  if (--(*request)->holders == 0) ended.push_back(*request);
  return queue.requests.erase(request);
}

void Ranker::Finish(Requests& ended) {
  const size_t count = ended.size();
  if (count == 0) return;
  {
    const MutexUnlock unlock(mutex_);
    const TimePoint now = clock_.Now();
    for (const auto& request : ended) request->Finish(now);
    ended.clear();
  }
  if ((unanswered_ -= count) == 0) answered_.NotifyAll();
}

TimePoint Ranker::DropExpired() {
  const MutexLock lock(mutex_);
  const TimePoint now = clock_.Now();
  TimePoint earliest = kNever;
  Requests ended;
  for (const auto& queue : queues_) {
    for (auto next = queue->requests.begin(); next != queue->requests.end();) {
      ScoreRequest& request = **next;
      if (request.status.Update(request.context().Check(now)); request.status.ok()) {
        earliest = std::min(earliest, request.context().deadline);
        ++next;
      } else {
        next = Dequeue(*queue, next, ended);
      }
    }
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
