#include "cache/stats/forecast.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <utility>

namespace hotrow::cache {
namespace {

using std::chrono::seconds;

// Far more than the largest miniature has slots, so that the gaps in what it sees matter little.
constexpr size_t kCostPerSecond = 256'000;

// Less is not worth waking a thread for.
constexpr size_t kCostPerReplay = 16'000;

size_t CostOf(const Sample& sample) { return sample.keys.size() + sample.runs.size(); }

template <typename Work>
auto RunOn(ThreadPool& pool, Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  pool.Post(std::move(task));
  return result.get();
}

}  // namespace

Forecast::Forecast(Layout layout, Policy policy) : shadow_caches_(std::move(layout), policy) {}

void Forecast::Observe(std::span<const WorkItem> batch, uint64_t lookups, TimePoint now) {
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

void Forecast::Prime(std::span<const WorkItem> batch) {
  RunOn(replayer_, [&] { return shadow_caches_.Replay(shadow_caches_.SampleOf(batch)); });
}

Predictions Forecast::HitRatios(TimePoint now) {
  {
    const MutexLock lock(mutex_);
    ReplayPending();
  }
  const auto sums = RunOn(replayer_, [&] { return recent_.At(now); });
  const auto lookups = static_cast<double>(sums.back());
  Predictions ratios;
  for (size_t i = 0; i < ratios.size(); ++i) {
    ratios[i] = lookups == 0 ? NAN : std::max(1 - static_cast<double>(sums[i]) / lookups, 0.0);
  }
  return ratios;
}

bool Forecast::HasBudget(TimePoint now) {
  if (now - second_began_ >= seconds(1)) {
    second_began_ = now;
    spent_this_second_ = unreplayed_;
  }
  return spent_this_second_ < kCostPerSecond;
}

void Forecast::ReplayPending() {
  if (pending_.sample.batch_ends.empty()) return;
  unreplayed_ += CostOf(pending_.sample);
  replayer_.Post([this, pending = std::exchange(pending_, {})] {
    decltype(recent_)::Sums counts{};
    std::ranges::copy(shadow_caches_.Replay(pending.sample), counts.begin());
    counts.back() = pending.lookups;
    recent_.Add(pending.since, counts);
    const MutexLock lock(mutex_);
    unreplayed_ -= CostOf(pending.sample);
  });
}

}  // namespace hotrow::cache
