#include "engine/batching/batcher.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "cache/stats/monitor.h"

namespace hotrow {
namespace {

// Looking for expired jobs walks the queue, so it happens at most this often.
constexpr Duration kExpiryInterval = std::chrono::milliseconds(1);

// A queue shorter than this is never overload, whatever a stall has done to the pace.
constexpr size_t kShortQueue = 4;

// A request of many pieces holds others up by one at a time.
size_t CostOf(const QueuedRequest& request) {
  return ThroughputEstimator::CostOf(request.sub_requests[0].size);
}

}  // namespace

// A batch and the pieces that ride in it. Its vectors keep their capacity from batch to batch.
class Batcher::InFlightBatch {
 public:
  struct Entry {
    std::shared_ptr<QueuedRequest> request;
    size_t sub_request;
    size_t offset;  // Of the piece's output in the batch's.
    absl::Status status;
  };

  std::span<Entry> entries() { return entries_; }
  const BatchSize& size() const { return size_; }

  // The first piece is taken whatever its size; later ones must be of its version and fit.
  bool Serves(const QueuedRequest& request) const {
    return entries_.empty() || entries_[0].request->device == request.device;
  }
  bool HasRoomFor(const SubRequest& sub_request, const BatchSize& cap) const {
    return entries_.empty() || (size_ + sub_request.size).FitsIn(cap);
  }

  void Add(std::shared_ptr<QueuedRequest> request, size_t sub_request) {
    const size_t offset = size_.output_bytes;
    size_ = size_ + request->sub_requests[sub_request].size;
    entries_.push_back({std::move(request), sub_request, offset});
  }

  // Joins the riders' items in table order, which permutes the sparse input without moving an id.
  Batch Assemble() {
    for (size_t r = 0; r < entries_.size(); ++r) {
      const SubRequest& sub_request = entries_[r].request->sub_requests[entries_[r].sub_request];
      for (const WorkItem& item : sub_request.items) origins_.push_back({item.table, r, &item});
      for (ColumnCopy copy : sub_request.copies) {
        copy.from.offset += entries_[r].offset;
        copy.to.offset += entries_[r].offset;
        copies_.push_back(copy);
      }
    }
    if (!std::is_sorted(origins_.begin(), origins_.end())) {
      std::sort(origins_.begin(), origins_.end());
    }
    for (const Origin& origin : origins_) {
      items_.emplace_back(*origin.item).output.offset += entries_[origin.entry].offset;
    }
    arrivals_ = 0;
    return {entries_[0].request->device->tables.get(), items_, copies_, size_.output_bytes};
  }

  void CountCacheUse(const BatchResult& result, TimePoint now) const {
    if (const auto& cache = entries_[0].request->device->cache) {
      cache->Record(items_, result.cache_counts, now);
    }
  }

  // Gives each rider its part of the output, or the first error among its items.
  void Deliver(const BatchResult& result) {
    for (size_t i = 0; i < result.statuses.size(); ++i) {
      entries_[origins_[i].entry].status.Update(result.statuses[i]);
    }
    for (Entry& entry : entries_) {
      if (entry.status.ok()) entry.request->Store(entry.sub_request, result, entry.offset);
    }
  }

  void Clear() {
    entries_.clear();
    origins_.clear();
    items_.clear();
    copies_.clear();
    size_ = {};
  }

  // Called once when Backend::Run() has returned and once when the batch has ended, in either
  // order. True for the second, whose thread then owns the flight. So a batch that ends inline is
  // followed by a loop, not by recursion.
  bool HandOver() { return ++arrivals_ == 2; }

  // Of its batch. The batcher's lock guards these.
  const DeviceTables* device = nullptr;
  TimePoint started;
  size_t cost = 0;

 private:
  struct Origin {
    uint32_t table;
    size_t entry;
    const WorkItem* item;

    auto operator<=>(const Origin&) const = default;
  };

  std::vector<Entry> entries_;
  BatchSize size_;
  std::vector<Origin> origins_;  // Per item.
  std::vector<WorkItem> items_;
  std::vector<ColumnCopy> copies_;
  std::atomic<int> arrivals_ = 0;
};

Batcher::Batcher(const BatchingOptions& options, size_t models, Backend& backend, Clock& clock,
                 Observer& observer)
    : options_(options),
      backend_(backend),
      clock_(clock),
      observer_(observer),
      batches_(backend.concurrency()),
      backlogs_(models),
      turn_(models - 1),
      alarm_(clock.NewAlarm([this] {
        Dispatch();
        return kNever;
      })) {
  for (InFlightBatch& batch : batches_) idle_batches_.push_back(&batch);
}

Batcher::~Batcher() { Drain(); }

void Batcher::Add(const DeviceTables& device, const LookupPlan& lookup_plan,
                  const RequestContext& context, LookupExecutor::Done done) {
  const auto request = std::make_shared<QueuedRequest>(
      &device, context, std::move(done), lookup_plan.row_bytes.size(),
      CutIntoSubRequests(lookup_plan, options_.cap()));
  if (request->sub_requests.empty()) return request->Finish(context.arrived);
  if (absl::Status refusal = Enqueue(request); !refusal.ok()) request->done({std::move(refusal)});
}

absl::Status Batcher::Enqueue(const std::shared_ptr<QueuedRequest>& request) {
  const std::lock_guard lock(mutex_);
  const RequestContext& context = request->context;
  Backlog& backlog = backlogs_[context.model];
  size_t& queued = backlog.requests.of(context.origin);
  if (queued >= options_.max_queued_requests) {
    return Overloaded(
        fmt::format("overloaded: the queue is at batching.max_queued_requests, which is {}",
                    options_.max_queued_requests));
  }
  const Duration wait = throughput_.TimeFor((running_cost_ + backlog.cost) / batches_.size());
  if (queued >= kShortQueue && wait > (context.deadline - context.arrived) / 2) {
    return Overloaded(
        fmt::format("overloaded: it would wait about {}, over half of the time to its deadline",
                    FormatDuration(wait)));
  }
  ++queued;
  backlog.cost += CostOf(*request);
  next_expiry_ = std::min(next_expiry_, request->context.deadline);
  queue_.push_back(request);
  needs_dispatch_.store(true, std::memory_order_relaxed);
  return absl::OkStatus();
}

void Batcher::BetweenBatches(const DeviceTables& device, absl::FunctionRef<void()> change) {
  std::unique_lock lock(mutex_);
  ++changing_threads_;
  const auto pause = paused_.insert(paused_.end(), &device);
  progressed_.wait(
      lock, [&] { return std::ranges::count(batches_, &device, &InFlightBatch::device) == 0; });
  lock.unlock();
  change();
  lock.lock();
  paused_.erase(pause);
  const auto first_in_line = [&]() -> std::pair<const QueuedRequest*, size_t> {
    const auto request = std::ranges::find(queue_, &device, &QueuedRequest::device);
    if (request == queue_.end()) return {};
    return {request->get(), (*request)->next_sub_request};
  };
  const auto held_up = first_in_line();
  lock.unlock();
  Dispatch();
  lock.lock();
  // Or the next change could pause the share again before it had had a turn.
  progressed_.wait(lock, [&] { return held_up.first == nullptr || first_in_line() != held_up; });
  --changing_threads_;
}

void Batcher::Drain() {
  std::unique_lock lock(mutex_);
  draining_ = true;
  lock.unlock();
  Dispatch();
  lock.lock();
  progressed_.wait(lock, [this] {
    return queue_.empty() && idle_batches_.size() == batches_.size() && dispatching_threads_ == 0;
  });
}

void Batcher::RunBatches(InFlightBatch* completed) {
  Requests dropped;
  std::unique_lock lock(mutex_);
  ++dispatching_threads_;
  while (true) {
    if (completed != nullptr) Release(*completed);
    if (changing_threads_ > 0) progressed_.notify_all();
    needs_dispatch_.store(false, std::memory_order_relaxed);
    if (queue_.empty()) break;

    const TimePoint now = clock_.Now();
    if (now >= next_expiry_) DropExpired(now, dropped);
    const TimePoint start_time = NextStartTime();
    InFlightBatch* batch = now >= start_time ? FormBatch(now, dropped) : nullptr;
    const bool backlog = !queue_.empty();
    if (backlog) {
      SetAlarm(now, start_time);
    } else {
      next_expiry_ = kNever;
    }
    if (batch == nullptr && dropped.empty()) break;

    lock.unlock();
    for (const auto& request : std::exchange(dropped, {})) request->Finish(now);
    completed = batch != nullptr && Launch(*batch, !backlog) ? batch : nullptr;
    lock.lock();
  }
  --dispatching_threads_;
  if (draining_) progressed_.notify_all();
}

bool Batcher::Launch(InFlightBatch& batch, bool may_run_inline) {
  Batch assembled = batch.Assemble();
  assembled.may_run_inline = may_run_inline;
  observer_.OnBatch(batch.entries()[0].request->context.model, batch.entries().size(),
                    batch.size().ids);
  backend_.Run(assembled, [this, &batch](BatchResult result) {
    Complete(batch, std::move(result));
    if (batch.HandOver()) RunBatches(&batch);
  });
  return batch.HandOver();
}

void Batcher::Complete(InFlightBatch& batch, BatchResult result) {
  if (!result.device_fault.ok()) observer_.OnDeviceFault(result.device_fault);
  const TimePoint now = clock_.Now();
  batch.CountCacheUse(result, now);
  batch.Deliver(result);
  const Duration fetch_time = result.fetch_time;
  result = {};
  {
    const std::lock_guard lock(mutex_);
    for (InFlightBatch::Entry& entry : batch.entries()) {
      entry.request->status.Update(entry.status);
      entry.request->fetch_time += fetch_time;
      if (--entry.request->holders > 0) entry.request = nullptr;
    }
  }
  for (const InFlightBatch::Entry& entry : batch.entries()) {
    if (entry.request) entry.request->Finish(now);
  }
  batch.Clear();
}

void Batcher::Release(InFlightBatch& batch) {
  throughput_.Record(batch.cost, clock_.Now() - batch.started);
  running_cost_ -= batch.cost;
  batch.device = nullptr;
  idle_batches_.push_back(&batch);
}

Batcher::InFlightBatch* Batcher::FormBatch(TimePoint now, Requests& finished) {
  InFlightBatch& batch = *idle_batches_.back();
  batch.started = now;
  batch.cost = 0;
  for (size_t tries = 0; tries < backlogs_.size() && batch.entries().empty(); ++tries) {
    turn_ = (turn_ + 1) % backlogs_.size();
    if (backlogs_[turn_].cost > 0) FillBatch(batch, now, finished);
  }
  if (batch.entries().empty()) return nullptr;
  batch.device = batch.entries()[0].request->device;
  running_cost_ += batch.cost;
  idle_batches_.pop_back();
  return &batch;
}

void Batcher::FillBatch(InFlightBatch& batch, TimePoint now, Requests& finished) {
  Queue unfinished;
  for (auto next = queue_.begin(); next != queue_.end();) {
    QueuedRequest& request = **next;
    if (request.status = request.Check(now); !request.status.ok()) {
      next = Dequeue(next, finished);
    } else if (request.context.model != turn_ || !batch.Serves(request) ||
               std::ranges::count(paused_, request.device) > 0) {
      ++next;
    } else if (batch.HasRoomFor(request.sub_requests[request.next_sub_request], options_.cap())) {
      batch.cost +=
          ThroughputEstimator::CostOf(request.sub_requests[request.next_sub_request].size);
      batch.Add(*next, request.next_sub_request++);
      ++request.holders;
      if (!request.started) request.started = now;
      if (request.next_sub_request == request.sub_requests.size()) {
        next = Dequeue(next, finished);
      } else {
        unfinished.splice(unfinished.end(), queue_, next++);
      }
    } else {
      break;
    }
  }
  // A request of many pieces goes to the back after each, so that it cannot starve small ones.
  queue_.splice(queue_.end(), unfinished);
}

void Batcher::DropExpired(TimePoint now, Requests& finished) {
  TimePoint earliest = kNever;
  for (auto next = queue_.begin(); next != queue_.end();) {
    QueuedRequest& request = **next;
    if (request.status = request.Check(now); request.status.ok()) {
      earliest = std::min(earliest, request.context.deadline);
      ++next;
    } else {
      next = Dequeue(next, finished);
    }
  }
  next_expiry_ = std::max(earliest, now + kExpiryInterval);
}

Batcher::Queue::iterator Batcher::Dequeue(Queue::iterator request, Requests& finished) {
  Backlog& backlog = backlogs_[(*request)->context.model];
  --backlog.requests.of((*request)->context.origin);
  backlog.cost -= CostOf(**request);
  if (--(*request)->holders == 0) finished.push_back(std::move(*request));
  return queue_.erase(request);
}

void Batcher::SetAlarm(TimePoint now, TimePoint start_time) {
  alarm_->RingBy(now < start_time ? std::min(start_time, next_expiry_) : next_expiry_);
}

TimePoint Batcher::NextStartTime() const {
  constexpr TimePoint kAtOnce = TimePoint::min();
  if (idle_batches_.empty()) return kNever;
  if (options_.max_delay == Duration::zero() || draining_) return kAtOnce;
  TimePoint start_time = kNever;
  BatchSize queued;
  for (const auto& request : queue_) {
    queued = queued + request->sub_requests[0].size;
    const bool full = queued.ids >= options_.max_ids || !queued.FitsIn(options_.cap());
    if (full || request->sub_requests.size() > 1) return kAtOnce;
    const Duration patience =
        std::min(options_.max_delay, (request->context.deadline - request->context.arrived) / 2);
    start_time = std::min(start_time, request->context.arrived + patience);
  }
  return start_time;
}

}  // namespace hotrow
