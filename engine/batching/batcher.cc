#include "engine/batching/batcher.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/status.h"
#include "engine/batching/queue_limits.h"

namespace hotrow {
namespace {

// A request holds up those behind it by only one of its sub-requests at a time.
size_t CostOf(const QueuedRequest& request) {
  return ThroughputEstimator::CostOf(request.sub_requests[0].size);
}

}  // namespace

struct Batcher::Slot {
  // These belong to whichever thread is filling, launching or completing the batch.
  InFlightBatch batch;
  ModelObserver* observer = nullptr;

  const DeviceTables* device ABSL_GUARDED_BY(&Batcher::mutex_) = nullptr;  // Null while it is idle.
  TimePoint started ABSL_GUARDED_BY(&Batcher::mutex_);
  size_t cost ABSL_GUARDED_BY(&Batcher::mutex_) = 0;
};

Batcher::Batcher(const BatchingOptions& options, Backend& backend, Clock& clock, Observer& observer)
    : options_(options),
      backend_(backend),
      clock_(clock),
      slots_(backend.concurrency()),
      alarm_(clock.NewAlarm([this] {
        Dispatch();
        return kNever;
      })) {
  for (Slot& slot : slots_) idle_slots_.push_back(&slot);
  backend.SetFaultHandler(
      [&observer](const absl::Status& fault) { observer.OnDeviceFault(fault); });
}

Batcher::~Batcher() {
  Drain();
  backend_.SetFaultHandler(nullptr);
}

void Batcher::Add(ModelQueue& queue, const DeviceTables& device, LookupPlan lookup_plan,
                  const RequestContext& context, LookupExecutor::Done done) {
  const auto request =
      std::make_shared<QueuedRequest>(&device, context, std::move(done), std::move(lookup_plan));
  absl::Status refusal = request->Cut(CapFor(*request));
  if (refusal.ok() && request->sub_requests.empty()) return request->Finish(context.arrived);
  if (refusal.ok()) refusal = Enqueue(queue, request);
  if (refusal.ok()) return;
  request->long_bags_reservation = {};
  request->done({std::move(refusal)});
}

BatchSize Batcher::Cap(size_t parts) const {
  constexpr size_t kColumns = BatchingOptions::kColumnsPerId;
  const BatchLimits limits = backend_.batch_limits();
  const size_t ids = std::max<size_t>(options_.max_ids.value_or(limits.default_ids) / parts, 1);
  return {ids, ids, options_.max_output_size,
          std::min(std::min(ids, SIZE_MAX / kColumns) * kColumns, limits.most_values)};
}

// On a CPU a full batch takes about a millisecond, and short ones hold up other requests less. A
// score has its dense half still to come, so they cost it little. And if the rows must be read from
// a file, a full batch takes a hundred times as long, so a request that needs several gets short
// ones too.
BatchSize Batcher::CapFor(const QueuedRequest& request) const {
  constexpr size_t kPartsOfShortBatch = 8;
  const BatchSize full = Cap();
  if (backend_.accelerator() != nullptr) return full;
  size_t ids = 0;
  if (request.device->cache) {
    for (const PlannedItem& item : request.plan.items) ids += item.rows.size();
  }
  return request.context.is_for_scores || ids > full.ids ? Cap(kPartsOfShortBatch) : full;
}

absl::Status Batcher::CheckHasRoom(const ModelQueue& queue, const RequestContext& context) {
  const MutexLock lock(mutex_);
  return CheckHasRoomLocked(queue, context);
}

absl::Status Batcher::CheckHasRoomLocked(const ModelQueue& queue,
                                         const RequestContext& context) const {
  const Duration wait = throughput_.TimeFor((running_cost_ + queue.cost_) / slots_.size());
  return CheckQueueHasRoom(queue.counts_.of(context.origin), options_.max_queued_requests, wait,
                           context);
}

absl::Status Batcher::Enqueue(ModelQueue& queue, const std::shared_ptr<QueuedRequest>& request) {
  const MutexLock lock(mutex_);
  const RequestContext& context = request->context;
  HOTROW_RETURN_IF_ERROR(CheckHasRoomLocked(queue, context));
  if (queue.requests_.empty()) {
    // The model that had the last batch stays at the back, so that this one waits for one batch
    // less.
    const bool overtakes = !queues_.empty() && queues_.back() == last_served_;
    queues_.insert(queues_.end() - (overtakes ? 1 : 0), &queue);
  }
  queue.requests_.push_back(request);
  ++queue.counts_.of(context.origin);
  queue.cost_ += CostOf(*request);
  next_expiry_ = std::min(next_expiry_, context.deadline);
  needs_dispatch_.store(true, std::memory_order_relaxed);
  return absl::OkStatus();
}

void Batcher::BetweenBatches(const DeviceTables& device, absl::FunctionRef<void()> change) {
  const MutexLock lock(mutex_);
  ++changing_threads_;
  const auto pause = paused_.insert(paused_.end(), &device);
  while (IsRunning(device)) progressed_.Wait(mutex_);
  {
    const MutexUnlock unlock(mutex_);
    change();
  }
  paused_.erase(pause);
  if (const SubRequest* held_up = FirstQueued(device)) {
    // Not Dispatch(), which under load would keep this thread running batches indefinitely.
    alarm_->RingBy(clock_.Now());
    while (FirstQueued(device) == held_up) progressed_.Wait(mutex_);
  }
  --changing_threads_;
}

void Batcher::StopDelaying() {
  {
    const MutexLock lock(mutex_);
    draining_ = true;
  }
  alarm_->RingBy(clock_.Now());  // Not Dispatch(), which under load might never return.
}

void Batcher::Drain() {
  StopDelaying();
  Dispatch();
  const MutexLock lock(mutex_);
  while (!queues_.empty() || idle_slots_.size() < slots_.size() || dispatching_threads_ > 0)
    progressed_.Wait(mutex_);
}

void Batcher::RunBatches(Slot* completed, Dispatcher caller) {
  Requests dropped;
  const MutexLock lock(mutex_);
  ++dispatching_threads_;
  while (true) {
    if (completed != nullptr) Release(*completed);
    // The waiters run once the mutex is released, and so also see the batch that is formed below.
    if (changing_threads_ > 0) progressed_.NotifyAll();
    needs_dispatch_.store(false, std::memory_order_relaxed);
    if (queues_.empty()) break;

    const TimePoint now = clock_.Now();
    if (now >= next_expiry_) DropExpired(now, dropped);
    const TimePoint start_time = NextStartTime();
    Slot* slot = now >= start_time ? FormBatch(now, dropped) : nullptr;
    const bool may_run_inline =
        queues_.empty() || (slot != nullptr && caller == Dispatcher::kScoringThread &&
                            slot->batch.entries()[0].request->context.is_for_scores);
    SetAlarm(now, start_time);
    if (slot == nullptr && dropped.empty()) break;

    const MutexUnlock unlock(mutex_);
    for (const auto& request : std::exchange(dropped, {})) request->Finish(now);
    completed = slot != nullptr && Launch(*slot, may_run_inline) ? slot : nullptr;
  }
  if (const Duration now_queued = EstimateBacklog(); now_queued != backlog())
    backlog_.store(now_queued, std::memory_order_relaxed);
  --dispatching_threads_;
  if (draining_) progressed_.NotifyAll();
}

bool Batcher::Launch(Slot& slot, bool may_run_inline) {
  Batch batch = slot.batch.Assemble();
  batch.may_run_inline = may_run_inline;
  slot.observer->OnBatch(slot.batch.entries().size(), slot.batch.size().ids);
  backend_.Run(batch, [this, &slot](const BatchResult& result) {
    Complete(slot.batch, result);
    if (slot.batch.HandOver()) RunBatches(&slot);
  });
  return slot.batch.HandOver();
}

void Batcher::Complete(InFlightBatch& batch, const BatchResult& result) {
  const TimePoint now = clock_.Now();
  batch.Deliver(result, now);
  {
    const MutexLock lock(mutex_);
    for (InFlightBatch::Entry& entry : batch.entries()) {
      entry.request->status.Update(entry.status);
      std::ranges::copy(entry.unknown_keys, std::back_inserter(entry.request->unknown_keys));
      entry.request->fetch_time += result.fetch_time;
      if (--entry.request->holders > 0) entry.request = nullptr;
    }
  }
  for (const InFlightBatch::Entry& entry : batch.entries()) {
    if (entry.request) entry.request->Finish(now);
  }
  batch.Clear();
}

void Batcher::Release(Slot& slot) {
  throughput_.Record(slot.cost, clock_.Now() - slot.started);
  running_cost_ -= slot.cost;
  slot.device = nullptr;
  idle_slots_.push_back(&slot);
}

Batcher::Slot* Batcher::FormBatch(TimePoint now, Requests& dropped) {
  Slot& slot = *idle_slots_.back();
  slot.started = now;
  slot.cost = 0;
  for (size_t turns = queues_.size(); turns > 0 && slot.batch.entries().empty(); --turns) {
    ModelQueue& queue = *queues_.front();
    FillBatch(slot, queue, now, dropped);
    slot.observer = &queue.observer_;
    last_served_ = &queue;
    queues_.erase(queues_.begin());
    if (!queue.requests_.empty()) queues_.push_back(&queue);
  }
  if (slot.batch.entries().empty()) return nullptr;
  slot.device = slot.batch.entries()[0].request->device;
  running_cost_ += slot.cost;
  idle_slots_.pop_back();
  return &slot;
}

void Batcher::FillBatch(Slot& slot, ModelQueue& queue, TimePoint now, Requests& dropped) {
  RequestList unfinished;
  for (auto next = queue.requests_.begin(); next != queue.requests_.end();) {
    QueuedRequest& request = **next;
    const SubRequest& sub_request = request.sub_requests[request.next_sub_request];
    if (request.status = request.Check(now); !request.status.ok()) {
      next = Dequeue(queue, next, dropped);
    } else if (!slot.batch.HasSameTables(request) ||
               std::ranges::count(paused_, request.device) > 0) {
      ++next;
    } else if (slot.batch.HasRoomFor(sub_request, request.cap)) {
      slot.cost += ThroughputEstimator::CostOf(sub_request.size);
      slot.batch.Add(*next, request.next_sub_request++);
      ++request.holders;
      if (!request.started) request.started = now;
      if (request.next_sub_request == request.sub_requests.size()) {
        next = Dequeue(queue, next, dropped);
      } else {
        unfinished.splice(unfinished.end(), queue.requests_, next++);
      }
    } else {
      break;
    }
  }
  queue.requests_.splice(queue.requests_.end(), unfinished);
}

void Batcher::DropExpired(TimePoint now, Requests& dropped) {
  TimePoint earliest = kNever;
  for (auto entry = queues_.begin(); entry != queues_.end();) {
    ModelQueue& queue = **entry;
    for (auto next = queue.requests_.begin(); next != queue.requests_.end();) {
      QueuedRequest& request = **next;
      if (request.status = request.Check(now); request.status.ok()) {
        earliest = std::min(earliest, request.context.deadline);
        ++next;
      } else {
        next = Dequeue(queue, next, dropped);
      }
    }
    entry = queue.requests_.empty() ? queues_.erase(entry) : entry + 1;
  }
  next_expiry_ = std::max(earliest, now + kExpiryInterval);
}

Batcher::RequestList::iterator Batcher::Dequeue(ModelQueue& queue, RequestList::iterator request,
                                                Requests& dropped) {
  --queue.counts_.of((*request)->context.origin);
  queue.cost_ -= CostOf(**request);
  if (--(*request)->holders == 0) dropped.push_back(std::move(*request));
  return queue.requests_.erase(request);
}

void Batcher::SetAlarm(TimePoint now, TimePoint start_time) {
  if (queues_.empty()) {
    next_expiry_ = kNever;
  } else {
    alarm_->RingBy(now < start_time ? std::min(start_time, next_expiry_) : next_expiry_);
  }
}

TimePoint Batcher::NextStartTime() const {
  constexpr TimePoint kAtOnce = TimePoint::min();
  if (idle_slots_.empty()) return kNever;
  if (options_.max_delay == Duration::zero() || draining_) return kAtOnce;
  TimePoint start_time = kNever;
  const BatchSize cap = Cap();
  BatchSize queued;
  for (const ModelQueue* queue : queues_) {
    for (const auto& request : queue->requests_) {
      queued = queued + request->sub_requests[0].size;
      const bool full = queued.ids >= cap.ids || !queued.FitsIn(cap);
      if (full || request->sub_requests.size() > 1) return kAtOnce;
      const RequestContext& context = request->context;
      const Duration delay = std::min(options_.max_delay, (context.deadline - context.arrived) / 2);
      start_time = std::min(start_time, context.arrived + delay);
    }
  }
  return start_time;
}

Duration Batcher::EstimateBacklog() const {
  if (!idle_slots_.empty()) return Duration::zero();
  size_t cost = 0;
  for (const ModelQueue* queue : queues_) cost += queue->cost_;
  return throughput_.TimeFor(cost / slots_.size());
}

bool Batcher::IsRunning(const DeviceTables& device) const {
  for (const Slot& slot : slots_) {
    if (slot.device == &device) return true;
  }
  return false;
}

const SubRequest* Batcher::FirstQueued(const DeviceTables& device) const {
  for (const ModelQueue* queue : queues_) {
    for (const auto& request : queue->requests_) {
      if (request->device == &device) return &request->sub_requests[request->next_sub_request];
    }
  }
  return nullptr;
}

}  // namespace hotrow
