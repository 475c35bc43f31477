#include "cache/stats/hit_ratio_predictor.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <utility>

namespace hotrow::cache {
namespace {

using std::chrono::seconds;

// The budget for replaying, in keys and runs. It is far more than the largest shadow cache has
// slots, so the batches that are skipped change the prediction little.
constexpr size_t kCostPerSecond = 256'000;

// Samples are collected up to this cost, since less is not worth waking the background thread for.
constexpr size_t kCostPerReplay = 16'000;

size_t CostOf(const Sample& sample) { return sample.keys.size() + sample.runs.size(); }

// Runs `work` on the pool and waits for it. Does nothing if the pool cannot start a thread.
void RunOn(ThreadPool& pool, const auto& work) {
  std::packaged_task<void()> task(work);
  std::future<void> done = task.get_future();
  if (pool.Post(std::move(task))) done.get();
}

}  // namespace

HitRatioPredictor::HitRatioPredictor(Layout layout, Policy policy)
    : shadow_caches_(std::move(layout), policy) {}

void HitRatioPredictor::Observe(std::span<const WorkItem> batch, uint64_t lookups, TimePoint now) {
  {
    const MutexLock lock(mutex_);
    if (!HasBudget(now)) return;
  }
  const Sample sample = shadow_caches_.SampleOf(batch);

  const MutexLock lock(mutex_);
  if (now - pending_.since >= seconds(1)) ReplayPending();
  if (pending_.sample.batch_ends.empty()) pending_.since = now;
  pending_.sample.Append(sample);
  pending_.lookups += lookups;
  spent_this_second_ += CostOf(sample);
  if (CostOf(pending_.sample) >= kCostPerReplay) ReplayPending();
}

void HitRatioPredictor::RecordWarmUp(std::span<const WorkItem> batch) {
  RunOn(replayer_, [&] { shadow_caches_.Replay(shadow_caches_.SampleOf(batch)); });
}

Predictions HitRatioPredictor::HitRatios(TimePoint now) {
  {
    const MutexLock lock(mutex_);
    ReplayPending();
  }
  decltype(recent_)::Sums sums{};
  RunOn(replayer_, [&] { sums = recent_.At(now); });
  const auto lookups = static_cast<double>(sums.back());
  Predictions ratios;
  for (size_t i = 0; i < ratios.size(); ++i) {
    ratios[i] = lookups == 0 ? NAN : std::max(1 - static_cast<double>(sums[i]) / lookups, 0.0);
  }
  return ratios;
}

bool HitRatioPredictor::HasBudget(TimePoint now) {
  if (now - second_began_ >= seconds(1)) {
    second_began_ = now;
    spent_this_second_ = unreplayed_;
  }
  return spent_this_second_ < kCostPerSecond;
}

void HitRatioPredictor::ReplayPending() {
  if (pending_.sample.batch_ends.empty()) return;
  const size_t cost = CostOf(pending_.sample);
  const bool posted = replayer_.Post([this, cost, pending = std::exchange(pending_, {})] {
    decltype(recent_)::Sums counts{};
    std::ranges::copy(shadow_caches_.Replay(pending.sample), counts.begin());
    counts.back() = pending.lookups;
    recent_.Add(pending.since, counts);
    const MutexLock lock(mutex_);
    unreplayed_ -= cost;
  });
  if (posted) unreplayed_ += cost;
}

}  // namespace hotrow::cache
