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

// The first of the fewest parts, of about equal size, that each have at most `most` of the samples.
size_t FirstPartOf(size_t samples, size_t most) {
  return samples <= most ? samples : CeilDiv(samples, CeilDiv(samples, most));
}

// Moves the requests that have fewer samples left than `cut` ahead of it. Those that have more keep
// their places, because requests that all took turns would all finish late.
template <typename List>
void LetShorterPass(List& requests, typename List::iterator cut) {
  for (auto next = std::next(cut); next != requests.end();) {
    const auto other = next++;
    if ((*other)->samples_left() < (*cut)->samples_left()) requests.splice(cut, requests, other);
  }
}

}  // namespace

Ranker::Ranker(const ScoringOptions& options, Engine& engine, Clock& clock)
    : options_(options),
      engine_(engine),
      clock_(clock),
      input_buffers_(kInputPoolSize, AllocatePages),
      run_memory_(std::make_shared<MemoryPool>(engine.limits().max_in_flight_size)),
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
      return CheckRoom(QueueOf(*model), context, 1);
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
  if (request->status = CheckRoom(queue, request->context(), request->feed().samples);
      !request->status.ok()) {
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
  return *queues_.emplace_front(
      std::make_shared<ModelQueue>(ModelQueue{model, std::make_shared<MemoryBudget>(run_memory_)}));
}

absl::Status Ranker::CheckRoom(const ModelQueue& queue, const RequestContext& context,
                               size_t samples) const {
  size_t cost = queue.cost;
  if (samples > options_.max_samples && context.deadline != kNever) {
    // It cannot move ahead of those that are no longer than itself.
    for (const auto& other : queue.requests)
      cost += other->samples_left() <= samples
                  ? other->samples_left() - std::min(other->samples_left(), CostOf(*other))
                  : 0;
  }
  // The models that have requests take turns, so each gets about an equal part of the threads.
  const size_t busy_models =
      std::ranges::count_if(queues_, HasRequests<std::shared_ptr<ModelQueue>>);
  const Duration wait = queue.throughput.TimeFor(cost * busy_models / options_.threads);
  return CheckQueueHasRoom(queue.requests.size(), options_.max_queued_requests, wait, context);
}

size_t Ranker::MaxSamplesOf(const ScoreRequest& request) const {
  const DenseHalf& dense = request.dense();
  if (!dense.signature.is_batchable) return SIZE_MAX;
  return dense.fixed_samples > 0 ? dense.fixed_samples : options_.max_samples;
}

size_t Ranker::CostOf(const ScoreRequest& request) const {
  return std::clamp<size_t>(request.feed().samples, 1, MaxSamplesOf(request));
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
    const size_t count = FirstPartOf(request.samples_left(), MaxSamplesOf(request));
    if (!run.entries.empty() && !request.CanShareRunWith(*run.entries[0].request)) {
      if (++passed_over > kMaxPassedOver) return;
      ++next;
      continue;
    }
    if (!run.entries.empty() && samples + count > MaxSamplesOf(request)) return;
    run.entries.push_back({*next, {request.next_sample, count}});
    run.deadline = std::max(run.deadline, request.context().deadline);
    samples += count;
    ++request.holders;
    if (!request.started) request.started = run.started;
    if (request.next_sample += count; request.samples_left() > 0)
      return LetShorterPass(queue.requests, next);
    next = Dequeue(queue, next, ended);
  }
}

void Ranker::Execute(Run& run) {
  // A run is stopped for a cancellation only if it has one request. One that has several is short.
  const std::stop_callback on_cancel(
      run.entries.size() == 1 ? run.entries[0].request->context().cancelled : std::stop_token(),
      [&] { run.stop.request_stop(); });
  RunDense(run.entries, {run.stop.get_token(), *run.queue->run_budget}, input_buffers_);
}

void Ranker::Complete(Run& run, Requests& ended) {
  const TimePoint now = clock_.Now();
  const bool was_stopped = run.stop.stop_requested();
  // A run that was stopped or failed would make the graph seem faster than it is.
  if (std::ranges::all_of(run.entries, [](const RunEntry& entry) { return entry.status.ok(); }))
    run.queue->throughput.Record(SamplesIn(run.entries), now - run.started);
  for (RunEntry& entry : run.entries) {
    ScoreRequest& request = *entry.request;
    if (was_stopped && !entry.status.ok()) {
      entry.status = now < run.deadline
                         ? Cancelled("the caller cancelled")
                         : DeadlineExceeded("the deadline passed while the dense half ran");
    }
    request.status.Update(entry.status);
    if (--request.holders == 0) ended.push_back(std::move(entry.request));
  }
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
