#include "engine/model/delta_progress.h"

#include <algorithm>
#include <utility>

namespace hotrow {
namespace {

// A peer that is more deltas behind than this cannot be checked.
constexpr size_t kRememberedPositions = 65'536;

}  // namespace

DeltaProgress::DeltaProgress(LogPosition start, WallTime written_at, uint64_t left_out_rows)
    : snapshot_(start.delta),
      applied_(start.delta),
      begun_(start.delta),
      state_{start, start, written_at, left_out_rows, {start.delta, start.delta}},
      recent_{start} {}

DeltaProgress::State DeltaProgress::state() const {
  const MutexLock lock(mutex_);
  return state_;
}

void DeltaProgress::Begin(LogPosition position) {
  const MutexLock lock(mutex_);
  if (std::exchange(state_.begun, position) != position) recent_.push_back(position);
  if (recent_.size() > kRememberedPositions) recent_.pop_front();
  begun_ = position.delta;
}

void DeltaProgress::Complete(WallTime written_at, uint64_t left_out_rows) {
  const MutexLock lock(mutex_);
  state_.applied = state_.begun;
  state_.written_at = written_at;
  state_.left_out_rows += left_out_rows;
  applied_ = state_.applied.delta;
}

void DeltaProgress::SetReport(Report report) {
  const MutexLock lock(mutex_);
  state_.report = std::move(report);
}

LogPosition DeltaProgress::PositionAt(uint64_t delta) const {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::lower_bound(recent_, delta, {}, &LogPosition::delta);
  return found != recent_.end() && found->delta == delta ? *found : LogPosition{delta};
}

bool DeltaProgress::Contradicts(LogPosition other) const {
  if (other.delta == 0 || other.history == 0) return false;
  const MutexLock lock(mutex_);
  const auto found = std::ranges::lower_bound(recent_, other.delta, {}, &LogPosition::delta);
  return other.delta >= recent_.front().delta && found != recent_.end() && *found != other;
}

bool DeltaProgress::IsNews(uint64_t delta) {
  return delta > begun_ && delta > heard_of_ && heard_of_.exchange(delta) < delta;
}

}  // namespace hotrow
