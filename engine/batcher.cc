#include "engine/batcher.h"
#include "cache/monitor.h"

#include <algorithm>
#include <utility>

namespace hotrow {
namespace {

// Looking for expired jobs walks the queue, so it happens at most this often.
constexpr Duration kExpiryInterval = std::chrono::milliseconds(1);

}  // namespace

// A batch and the pieces that ride in it. Its vectors keep their capacity from batch to batch.
class Batcher::Flight {
 public:
  struct Rider {
    std::shared_ptr<Job> job;
    size_t piece;
    size_t offset;  // Of the piece's output in the batch's.
    absl::Status status;
  };

  std::span<Rider> riders() { return riders_; }
  const Workload& workload() const { return workload_; }

  // The first piece is taken whatever its size; later ones must be of its version and fit.
  bool Serves(const Job& job) const {
    return riders_.empty() || riders_[0].job->reply.version == job.reply.version;
  }
  bool HasRoomFor(const Piece& piece, const Workload& cap) const {
    return riders_.empty() || (workload_ + piece.workload).FitsIn(cap);
  }

  void Seat(std::shared_ptr<Job> job, size_t piece) {
    const size_t offset = workload_.output_bytes;
    workload_ = workload_ + job->pieces[piece].workload;
    riders_.push_back({std::move(job), piece, offset});
  }

  // Joins the riders' items in table order, which permutes the sparse input without moving an id.
  Batch Assemble() {
    for (size_t r = 0; r < riders_.size(); ++r) {
      const Piece& piece = riders_[r].job->pieces[riders_[r].piece];
      for (const WorkItem& item : piece.items) origins_.push_back({item.table, r, &item});
      for (ColumnCopy copy : piece.copies) {
        copy.from.offset += riders_[r].offset;
        copy.to.offset += riders_[r].offset;
        copies_.push_back(copy);
      }
    }
    if (!std::is_sorted(origins_.begin(), origins_.end())) {
      std::sort(origins_.begin(), origins_.end());
    }
    for (const Origin& origin : origins_) {
      items_.emplace_back(*origin.item).output.offset += riders_[origin.rider].offset;
    }
    arrivals_ = 0;
    return {riders_[0].job->reply.version->tables.get(), items_, copies_, workload_.output_bytes};
  }

  void CountCacheUse(const BatchResult& result, TimePoint now) const {
    if (const auto& cache = riders_[0].job->reply.version->cache) {
      cache->Record(items_, result.cache_counts, now);
    }
  }

  // Gives each rider its part of the output, or the first error among its items.
  void Deliver(const BatchResult& result) {
    for (size_t i = 0; i < result.statuses.size(); ++i) {
      riders_[origins_[i].rider].status.Update(result.statuses[i]);
    }
    for (Rider& rider : riders_) {
      if (rider.status.ok()) rider.job->Store(rider.piece, result, rider.offset);
    }
  }

  void Clear() {
    riders_.clear();
    origins_.clear();
    items_.clear();
    copies_.clear();
    workload_ = {};
  }

  // Called once when Backend::Run() has returned and once when the batch has ended, in either
  // order. True for the second, whose thread then owns the flight. So a batch that ends inline is
  // followed by a loop, not by recursion.
  bool ArriveLast() { return ++arrivals_ == 2; }

 private:
  struct Origin {
    uint32_t table;
    size_t rider;
    const WorkItem* item;

    auto operator<=>(const Origin&) const = default;
  };

  std::vector<Rider> riders_;
  Workload workload_;
  std::vector<Origin> origins_;  // Per item.
  std::vector<WorkItem> items_;
  std::vector<ColumnCopy> copies_;
  std::atomic<int> arrivals_ = 0;
};

Batcher::Batcher(const BatchingOptions& options, Backend& backend, Clock& clock, Observer& observer)
    : options_(options),
      backend_(backend),
      clock_(clock),
      observer_(observer),
      flights_(backend.concurrency()),
      alarm_(clock.NewAlarm([this] { Dispatch(); })) {
  for (Flight& flight : flights_) idle_flights_.push_back(&flight);
}

Batcher::~Batcher() { Drain(); }

Batcher::Admission Batcher::Add(std::shared_ptr<Job>& job) {
  const std::lock_guard lock(mutex_);
  if (draining_) return Admission::kDraining;
  if (queue_.size() >= options_.max_queued_requests) return Admission::kFull;
  next_expiry_ = std::min(next_expiry_, job->deadline);
  queue_.push_back(std::move(job));
  needs_dispatch_.store(true, std::memory_order_relaxed);
  return Admission::kQueued;
}

void Batcher::Drain() {
  std::unique_lock lock(mutex_);
  draining_ = true;
  lock.unlock();
  Dispatch();
  lock.lock();
  pump_ended_.wait(lock, [this] {
    return queue_.empty() && idle_flights_.size() == flights_.size() && pumping_threads_ == 0;
  });
}

void Batcher::Pump(Flight* landed) {
  Jobs dropped;
  std::unique_lock lock(mutex_);
  ++pumping_threads_;
  while (true) {
    if (landed != nullptr) idle_flights_.push_back(landed);
    needs_dispatch_.store(false, std::memory_order_relaxed);
    if (queue_.empty()) break;

    const TimePoint now = clock_.Now();
    if (now >= next_expiry_) DropExpired(now, dropped);
    const TimePoint departure = DepartureTime();
    Flight* flight = now >= departure ? Board(now, dropped) : nullptr;
    const bool backlog = !queue_.empty();
    if (backlog) {
      alarm_->RingBy(now < departure ? std::min(departure, next_expiry_) : next_expiry_);
    } else {
      next_expiry_ = kNever;
    }
    if (flight == nullptr && dropped.empty()) break;

    lock.unlock();
    for (const auto& job : std::exchange(dropped, {})) job->Finish(now);
    landed = flight != nullptr && Launch(*flight, !backlog) ? flight : nullptr;
    lock.lock();
  }
  --pumping_threads_;
  if (draining_) pump_ended_.notify_all();
}

bool Batcher::Launch(Flight& flight, bool may_run_inline) {
  Batch batch = flight.Assemble();
  batch.may_run_inline = may_run_inline;
  observer_.OnBatch(flight.riders()[0].job->model, flight.riders().size(), flight.workload().ids);
  backend_.Run(batch, [this, &flight](BatchResult result) {
    Land(flight, std::move(result));
    if (flight.ArriveLast()) Pump(&flight);
  });
  return flight.ArriveLast();
}

void Batcher::Land(Flight& flight, BatchResult result) {
  if (!result.device_fault.ok()) observer_.OnDeviceFault(result.device_fault);
  const TimePoint now = clock_.Now();
  flight.CountCacheUse(result, now);
  flight.Deliver(result);
  const Duration fetch_time = result.fetch_time;
  result = {};
  {
    const std::lock_guard lock(mutex_);
    for (Flight::Rider& rider : flight.riders()) {
      rider.job->status.Update(rider.status);
      rider.job->fetch_time += fetch_time;
      if (--rider.job->holders > 0) rider.job = nullptr;
    }
  }
  for (const Flight::Rider& rider : flight.riders()) {
    if (rider.job) rider.job->Finish(now);
  }
  flight.Clear();
}

Batcher::Flight* Batcher::Board(TimePoint now, Jobs& finished) {
  Flight& flight = *idle_flights_.back();
  Queue unfinished;
  for (auto next = queue_.begin(); next != queue_.end();) {
    Job& job = **next;
    if (job.status = job.Check(now); !job.status.ok()) {
      next = Dequeue(next, finished);
    } else if (!flight.Serves(job)) {
      ++next;
    } else if (flight.HasRoomFor(job.pieces[job.next_piece], options_.cap())) {
      flight.Seat(*next, job.next_piece++);
      ++job.holders;
      if (!job.started) job.started = now;
      if (job.next_piece == job.pieces.size()) {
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
  if (flight.riders().empty()) return nullptr;
  idle_flights_.pop_back();
  return &flight;
}

void Batcher::DropExpired(TimePoint now, Jobs& finished) {
  TimePoint earliest = kNever;
  for (auto next = queue_.begin(); next != queue_.end();) {
    Job& job = **next;
    if (job.status = job.Check(now); job.status.ok()) {
      earliest = std::min(earliest, job.deadline);
      ++next;
    } else {
      next = Dequeue(next, finished);
    }
  }
  next_expiry_ = std::max(earliest, now + kExpiryInterval);
}

Batcher::Queue::iterator Batcher::Dequeue(Queue::iterator job, Jobs& finished) {
  if (--(*job)->holders == 0) finished.push_back(std::move(*job));
  return queue_.erase(job);
}

TimePoint Batcher::DepartureTime() const {
  constexpr TimePoint kAtOnce = TimePoint::min();
  if (idle_flights_.empty()) return kNever;
  if (options_.max_delay == Duration::zero() || draining_) return kAtOnce;
  TimePoint departure = kNever;
  Workload queued;
  for (const auto& job : queue_) {
    queued = queued + job->pieces[0].workload;
    const bool full = queued.ids >= options_.max_ids || !queued.FitsIn(options_.cap());
    if (full || job->pieces.size() > 1) return kAtOnce;
    const Duration patience = std::min(options_.max_delay, (job->deadline - job->arrived) / 2);
    departure = std::min(departure, job->arrived + patience);
  }
  return departure;
}

}  // namespace hotrow
