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
size_t EffortOf(const Job& job) { return Pace::EffortOf(job.pieces[0].workload); }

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
    return riders_.empty() || riders_[0].job->share == job.share;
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
    return {riders_[0].job->share->tables.get(), items_, copies_, workload_.output_bytes};
  }

  void CountCacheUse(const BatchResult& result, TimePoint now) const {
    if (const auto& cache = riders_[0].job->share->cache) {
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

  // Of its batch. The batcher's lock guards these.
  const DeviceShare* share = nullptr;
  TimePoint departed;
  size_t effort = 0;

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

Batcher::Batcher(const BatchingOptions& options, size_t models, Backend& backend, Clock& clock,
                 Observer& observer)
    : options_(options),
      backend_(backend),
      clock_(clock),
      observer_(observer),
      flights_(backend.concurrency()),
      backlogs_(models),
      turn_(models - 1),
      alarm_(clock.NewAlarm([this] { Dispatch(); })) {
  for (Flight& flight : flights_) idle_flights_.push_back(&flight);
}

Batcher::~Batcher() { Drain(); }

void Batcher::Add(const DeviceShare& share, const Work& work, const Terms& terms,
                  Place::Done done) {
  const auto job = std::make_shared<Job>(&share, terms, std::move(done), work.row_bytes.size(),
                                         CutIntoPieces(work, options_.cap()));
  if (job->pieces.empty()) return job->Finish(terms.arrived);
  if (absl::Status refusal = Enqueue(job); !refusal.ok()) job->done({std::move(refusal)});
}

absl::Status Batcher::Enqueue(const std::shared_ptr<Job>& job) {
  const std::lock_guard lock(mutex_);
  const Terms& terms = job->terms;
  Backlog& backlog = backlogs_[terms.model];
  size_t& queued = backlog.jobs.of(terms.origin);
  if (queued >= options_.max_queued_requests) {
    return Overloaded(
        fmt::format("overloaded: the queue is at batching.max_queued_requests, which is {}",
                    options_.max_queued_requests));
  }
  const Duration wait = pace_.TimeFor((running_effort_ + backlog.effort) / flights_.size());
  if (queued >= kShortQueue && wait > (terms.deadline - terms.arrived) / 2) {
    return Overloaded(
        fmt::format("overloaded: it would wait about {}, over half of the time to its deadline",
                    FormatDuration(wait)));
  }
  ++queued;
  backlog.effort += EffortOf(*job);
  next_expiry_ = std::min(next_expiry_, job->terms.deadline);
  queue_.push_back(job);
  needs_dispatch_.store(true, std::memory_order_relaxed);
  return absl::OkStatus();
}

void Batcher::BetweenBatches(const DeviceShare& share, absl::FunctionRef<void()> change) {
  std::unique_lock lock(mutex_);
  ++changing_threads_;
  const auto pause = paused_.insert(paused_.end(), &share);
  progressed_.wait(lock, [&] { return std::ranges::count(flights_, &share, &Flight::share) == 0; });
  lock.unlock();
  change();
  lock.lock();
  paused_.erase(pause);
  const auto first_in_line = [&]() -> std::pair<const Job*, size_t> {
    const auto job = std::ranges::find(queue_, &share, &Job::share);
    if (job == queue_.end()) return {};
    return {job->get(), (*job)->next_piece};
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
    return queue_.empty() && idle_flights_.size() == flights_.size() && pumping_threads_ == 0;
  });
}

void Batcher::Pump(Flight* landed) {
  Jobs dropped;
  std::unique_lock lock(mutex_);
  ++pumping_threads_;
  while (true) {
    if (landed != nullptr) Park(*landed);
    if (changing_threads_ > 0) progressed_.notify_all();
    needs_dispatch_.store(false, std::memory_order_relaxed);
    if (queue_.empty()) break;

    const TimePoint now = clock_.Now();
    if (now >= next_expiry_) DropExpired(now, dropped);
    const TimePoint departure = DepartureTime();
    Flight* flight = now >= departure ? Board(now, dropped) : nullptr;
    const bool backlog = !queue_.empty();
    if (backlog) {
      SetAlarm(now, departure);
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
  if (draining_) progressed_.notify_all();
}

bool Batcher::Launch(Flight& flight, bool may_run_inline) {
  Batch batch = flight.Assemble();
  batch.may_run_inline = may_run_inline;
  observer_.OnBatch(flight.riders()[0].job->terms.model, flight.riders().size(),
                    flight.workload().ids);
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

void Batcher::Park(Flight& flight) {
  pace_.Record(flight.effort, clock_.Now() - flight.departed);
  running_effort_ -= flight.effort;
  flight.share = nullptr;
  idle_flights_.push_back(&flight);
}

Batcher::Flight* Batcher::Board(TimePoint now, Jobs& finished) {
  Flight& flight = *idle_flights_.back();
  flight.departed = now;
  flight.effort = 0;
  for (size_t tries = 0; tries < backlogs_.size() && flight.riders().empty(); ++tries) {
    turn_ = (turn_ + 1) % backlogs_.size();
    if (backlogs_[turn_].effort > 0) SeatTurn(flight, now, finished);
  }
  if (flight.riders().empty()) return nullptr;
  flight.share = flight.riders()[0].job->share;
  running_effort_ += flight.effort;
  idle_flights_.pop_back();
  return &flight;
}

void Batcher::SeatTurn(Flight& flight, TimePoint now, Jobs& finished) {
  Queue unfinished;
  for (auto next = queue_.begin(); next != queue_.end();) {
    Job& job = **next;
    if (job.status = job.Check(now); !job.status.ok()) {
      next = Dequeue(next, finished);
    } else if (job.terms.model != turn_ || !flight.Serves(job) ||
               std::ranges::count(paused_, job.share) > 0) {
      ++next;
    } else if (flight.HasRoomFor(job.pieces[job.next_piece], options_.cap())) {
      flight.effort += Pace::EffortOf(job.pieces[job.next_piece].workload);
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
}

void Batcher::DropExpired(TimePoint now, Jobs& finished) {
  TimePoint earliest = kNever;
  for (auto next = queue_.begin(); next != queue_.end();) {
    Job& job = **next;
    if (job.status = job.Check(now); job.status.ok()) {
      earliest = std::min(earliest, job.terms.deadline);
      ++next;
    } else {
      next = Dequeue(next, finished);
    }
  }
  next_expiry_ = std::max(earliest, now + kExpiryInterval);
}

Batcher::Queue::iterator Batcher::Dequeue(Queue::iterator job, Jobs& finished) {
  Backlog& backlog = backlogs_[(*job)->terms.model];
  --backlog.jobs.of((*job)->terms.origin);
  backlog.effort -= EffortOf(**job);
  if (--(*job)->holders == 0) finished.push_back(std::move(*job));
  return queue_.erase(job);
}

void Batcher::SetAlarm(TimePoint now, TimePoint departure) {
  alarm_->RingBy(now < departure ? std::min(departure, next_expiry_) : next_expiry_);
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
    const Duration patience =
        std::min(options_.max_delay, (job->terms.deadline - job->terms.arrived) / 2);
    departure = std::min(departure, job->terms.arrived + patience);
  }
  return departure;
}

}  // namespace hotrow
