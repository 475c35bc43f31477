#include "scoring/score_queue.h"

#include <algorithm>
#include <utility>

#include "base/bits.h"
#include "base/status.h"
#include "engine/batching/queue_limits.h"

namespace hotrow {
namespace {

// A lookup that waits for another shard, a disk or a GPU must begin further ahead of its run.
size_t RunsAhead(const ModelVersion& version) {
  const bool waits = version.shard.count > 1 || version.reads_files ||
                     version.devices[0].backend->accelerator() != nullptr;
  return waits ? 4 : 1;
}

// How far a run looks down the queue for requests that can share it.
constexpr size_t kMaxPassedOver = 32;

// The first of the fewest parts, of about equal size, that each have at most `most` of the samples.
size_t FirstPartOf(size_t samples, size_t most) {
  return samples <= most ? samples : CeilDiv(samples, CeilDiv(samples, most));
}

// Moves the requests that have fewer samples left than `cut` ahead of it. Those that have more keep
// their places, because requests that all took turns would all finish late.
void LetShorterPass(ScoreRequests& requests, ScoreRequests::iterator cut) {
  for (auto next = std::next(cut); next != requests.end();) {
    const auto other = next++;
    if ((*other)->samples_left() < (*cut)->samples_left()) requests.splice(cut, requests, other);
  }
}

// Gives a request that has expired or been cancelled that status. Returns whether it has failed.
bool HasFailed(ScoreRequest& request, TimePoint now) {
  request.status.Update(request.context().Check(now));
  return !request.status.ok();
}

}  // namespace

absl::StatusOr<bool> ScoreQueue::Admit(const std::shared_ptr<ScoreRequest>& request) {
  const Duration wait = throughput_.TimeFor(SamplesAheadOf(request->expected_samples()));
  HOTROW_RETURN_IF_ERROR(CheckQueueHasRoom(waiting_.size() + later_count_,
                                           options_.max_queued_requests, wait, request->context()));
  if (waiting_.empty() && HasRoomFor(*request)) {
    AddLookup(*request);
    return true;
  }
  HOTROW_RETURN_IF_ERROR(request->ReserveWhileWaiting());
  waiting_.push_back(request);
  waiting_samples_ += request->expected_samples();
  return false;
}

ScoreRequests ScoreQueue::BeginLookups() {
  ScoreRequests begun;
  while (can_begin_lookups()) {
    begun.splice(begun.end(), waiting_, waiting_.begin());
    waiting_samples_ -= begun.back()->expected_samples();
    AddLookup(*begun.back());
  }
  return begun;
}

void ScoreQueue::EndLookup(std::shared_ptr<ScoreRequest> request, ScoreRequests& ended) {
  if (!request->status.ok()) return Remove(std::move(request), ended);
  runs_ahead_ = RunsAhead(request->version());
  ready_.push_back(std::move(request));
}

std::vector<RunEntry> ScoreQueue::BeginRun(TimePoint now, ScoreRequests& ended) {
  std::vector<RunEntry> entries;
  size_t samples = 0;
  size_t passed_over = 0;
  for (auto next = ready_.begin(); next != ready_.end() && passed_over <= kMaxPassedOver;) {
    ScoreRequest& request = **next;
    if (HasFailed(request, now)) {
      next = RemoveReady(next, ended);
      continue;
    }
    if (!entries.empty() && !request.CanShareRunWith(*entries[0].request)) {
      ++passed_over;
      ++next;
      continue;
    }
    const size_t count = FirstPartOf(request.samples_left(), MaxSamplesOf(request));
    if (samples += count; samples > MaxSamplesOf(request)) break;
    entries.push_back({*next, {request.next_sample, count}});
    ++request.holders;
    if (!request.started) request.started = now;
    if (request.next_sample += count; request.samples_left() > 0) {
      LetShorterPass(ready_, next);
      break;
    }
    next = RemoveReady(next, ended);
  }
  return entries;
}

void ScoreQueue::EndRun(std::vector<RunEntry>& entries, TimePoint now, ScoreRequests& ended) {
  const TimePoint since =
      std::max(std::exchange(last_run_ended_, now), entries[0].request->context().arrived);
  size_t scored = 0;
  for (RunEntry& entry : entries) {
    if (entry.status.ok()) scored += entry.samples.count;
    entry.request->status.Update(entry.status);
    if (--entry.request->holders == 0) ended.push_back(std::move(entry.request));
  }
  // Without a backlog, the rate would be that at which requests arrive.
  if (!waiting_.empty() || !ready_.empty()) throughput_.Record(scored, now - since);
}

TimePoint ScoreQueue::DropExpired(TimePoint now, ScoreRequests& ended) {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto request = next++;
    if (!HasFailed(**request, now)) continue;
    waiting_samples_ -= (*request)->expected_samples();
    ended.splice(ended.end(), waiting_, request);
  }
  for (auto next = ready_.begin(); next != ready_.end();)
    next = HasFailed(**next, now) ? RemoveReady(next, ended) : std::next(next);
  TimePoint earliest = kNever;
  for (const ScoreRequests* requests : {&waiting_, &ready_}) {
    for (const auto& request : *requests)
      earliest = std::min(earliest, request->context().deadline);
  }
  return earliest;
}

// Large requests are counted apart, so that a short one can get in between their runs.
bool ScoreQueue::HasRoomFor(const ScoreRequest& request) const {
  const size_t taken = IsLarge(request) ? large_cost_ : later_cost_ - large_cost_;
  return taken + CostOf(request) <= runs_ahead_ * options_.max_samples * options_.threads;
}

size_t ScoreQueue::CostOf(const ScoreRequest& request) const {
  return std::min(request.expected_samples(), options_.max_samples);
}

size_t ScoreQueue::SamplesAheadOf(size_t samples) const {
  size_t ahead = waiting_samples_ + later_cost_;
  // A short request passes the large ones that are ready, unless it must wait for room behind
  // others.
  if (samples <= options_.max_samples && waiting_.empty()) return ahead;
  for (const auto& other : ready_) {
    if (IsLarge(*other))
      ahead += other->samples_left() - std::min(other->samples_left(), CostOf(*other));
  }
  return ahead;
}

size_t ScoreQueue::MaxSamplesOf(const ScoreRequest& request) const {
  const DenseHalf& dense = request.dense();
  if (!dense.signature.is_batchable) return SIZE_MAX;
  return dense.fixed_samples > 0 ? dense.fixed_samples : options_.max_samples;
}

void ScoreQueue::AddLookup(const ScoreRequest& request) {
  ++later_count_;
  later_cost_ += CostOf(request);
  if (IsLarge(request)) large_cost_ += CostOf(request);
}

void ScoreQueue::Remove(std::shared_ptr<ScoreRequest> request, ScoreRequests& ended) {
  --later_count_;
  later_cost_ -= CostOf(*request);
  if (IsLarge(*request)) large_cost_ -= CostOf(*request);
  if (--request->holders == 0) ended.push_back(std::move(request));
}

ScoreRequests::iterator ScoreQueue::RemoveReady(ScoreRequests::iterator request,
                                                ScoreRequests& ended) {
  Remove(std::move(*request), ended);
  return ready_.erase(request);
}

}  // namespace hotrow
