// Hit ratios: real, predicted and after a restart. These tests print the figures in the manual.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <list>
#include <numeric>
#include <unordered_map>

#include "backends/cpu/cpu_backend.h"
#include "base/enum_names.h"
#include "cache/stats/monitor.h"
#include "fmt/ranges.h"
#include "lifecycle/background_tasks.h"
#include "lifecycle/warm_start.h"
#include "loadtest/workload/id_stream.h"
#include "tests/support/matchers.h"
#include "tests/support/sanitized.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using cache::Policy;
using loadtest::Popularity;

constexpr std::array kPolicies = {Policy::kLru, Policy::kTinyLfu};

struct Trace {
  std::span<const int64_t> FirstHalf() const { return std::span(ids).first(ids.size() / 2); }
  std::span<const int64_t> SecondHalf() const { return std::span(ids).subspan(ids.size() / 2); }

  std::string name;
  uint64_t rows = 0;
  std::vector<int64_t> ids;
  size_t ids_per_request = 0;
  size_t cache_rows = 0;
};

Trace Generated(Popularity popularity, size_t cache_rows = 16'384, size_t ids = 1'000'000) {
  Trace trace{std::string(Name(popularity)), 1'000'000, std::vector<int64_t>(ids), 200, cache_rows};
  loadtest::IdStream(trace.rows, {popularity}, 1).Fill(trace.ids);
  return trace;
}

// Zipf, but every other 20,000 ids walk through the table in order.
Trace WithScans() {
  Trace trace = Generated(Popularity::kZipf);
  trace.name = "scan";
  for (int64_t i = 0; i < std::ssize(trace.ids); ++i) {
    if (i / 20'000 % 2 == 0) trace.ids[i] = i;
  }
  return trace;
}

// The movie ids of a file of `user::movie::rating::time`, in time order.
std::optional<Trace> Movies() {
  const char* path = std::getenv("HOTROW_RATINGS");
  std::vector<std::pair<int64_t, int64_t>> ratings;
  std::ifstream file(path == nullptr ? "" : path);
  for (std::string line; std::getline(file, line);) {
    const auto fields = Split(line, ':');
    ratings.emplace_back(*ParseNumber<int64_t>(fields[6]), *ParseNumber<int64_t>(fields[2]));
  }
  if (ratings.empty()) return std::nullopt;
  std::ranges::stable_sort(ratings, {}, &std::pair<int64_t, int64_t>::first);
  Trace trace{.name = "movies", .ids_per_request = 1, .cache_rows = 1024};
  for (const auto& [time, movie] : ratings) trace.ids.push_back(movie);
  trace.rows = std::ranges::max(trace.ids) + 1;
  return trace;
}

// A model for a trace, behind an engine.
class Served {
 public:
  Served(const Trace& trace, Policy policy, double size_factor = 1,
         const std::filesystem::path& state_file = {})
      : trace_(trace),
        test_(*backend_,
              {{.tensors = {{{"a", "F16", {trace.rows, 1}}, std::string(2 * trace.rows, '\0')}},
                .tables = {{.name = "a", .settings = {.placement = Placement::kCached}}},
                .cache = {{.bytes = size_t(2 * size_factor * double(trace.cache_rows))},
                          policy,
                          state_file}}}) {
    Must(RestoreHotRows(*version(), {}));
  }

  Engine& engine() { return test_.engine(); }
  FakeClock& clock() { return test_.clock(); }
  std::shared_ptr<const ModelVersion> version() { return test_.Snapshot().version; }
  cache::Report report() { return *test_.Snapshot().cache; }

  // The hit ratio of just these ids, in per cent. They come at 100,000 a second.
  double Play(std::span<const int64_t> ids) {
    clock().Advance(1min);
    for (size_t first = 0; first < ids.size(); first += trace_.ids_per_request) {
      const auto bag = ids.subspan(first, std::min(trace_.ids_per_request, ids.size() - first));
      Must(test_.Send(Bag({bag.begin(), bag.end()}))->status());
      clock().Advance(10us * bag.size());
    }
    return 100 * report().hit_ratio;
  }

 private:
  const Trace& trace_;
  const std::unique_ptr<Backend> backend_ = NewCpuBackend({});
  TestEngine test_;
};

// Returns the real hit ratio at size factor 1, of the ids that come after `warm_up`.
double ExpectGoodPredictions(const Trace& trace, Policy policy, std::span<const int64_t> warm_up,
                             std::span<const int64_t> ids) {
  cache::Predictions real;
  cache::Predictions predicted;
  for (size_t i = 0; i < real.size(); ++i) {
    Served served(trace, policy, cache::kSizeFactors[i]);
    served.Play(warm_up);
    real[i] = served.Play(ids);
    if (cache::kSizeFactors[i] == 1) predicted = served.report().predicted_hit_ratios;
  }
  for (double& ratio : predicted) ratio *= 100;
  fmt::print("{}, {}: real {:.1f}; predicted {:.1f}\n", trace.name, Name(policy),
             fmt::join(real, ", "), fmt::join(predicted, ", "));
  EXPECT_THAT(predicted, testing::Pointwise(testing::DoubleNear(3), real));
  return real[1];
}

double ExpectGoodPredictions(const Trace& trace, Policy policy) {
  return ExpectGoodPredictions(trace, policy, trace.FirstHalf(), trace.SecondHalf());
}

// In per cent. As in the cache, a row that a request brings in is no hit for that same request.
double ExactLruOnSecondHalf(const Trace& trace) {
  std::list<int64_t> order;
  std::unordered_map<int64_t, std::list<int64_t>::iterator> places;
  size_t hits = 0;
  for (size_t first = 0; first < trace.ids.size(); first += trace.ids_per_request) {
    const auto request = std::span(trace.ids).subspan(first, trace.ids_per_request);
    if (first >= trace.FirstHalf().size()) {
      hits += std::ranges::count_if(request, [&](int64_t id) { return places.contains(id); });
    }
    for (const int64_t id : request) {
      if (places.contains(id)) order.erase(places[id]);
      places[id] = order.insert(order.begin(), id);
    }
    for (; order.size() > trace.cache_rows; order.pop_back()) places.erase(order.back());
  }
  return 100.0 * double(hits) / double(trace.SecondHalf().size());
}

// Compares the 10,000 ids after a restart with the same ids in a server that kept running.
void ExpectAWarmRestart(const Trace& trace, Policy policy) {
  const TempDir dir;
  const auto next = trace.SecondHalf().first(10'000);
  Served running(trace, policy, 1, dir.path() / "state");
  running.Play(trace.FirstHalf());
  SaveHotRows(*running.version());
  const double steady = running.Play(next);
  const double cold = Served(trace, policy).Play(next);
  Served restarted(trace, policy, 1, dir.path() / "state");
  EXPECT_EQ(restarted.report().tables[0]->misses + restarted.report().fetched_rows, 0);
  const double warm = restarted.Play(next);
  fmt::print("{}, {}: steady {:.1f}, warm start {:.1f}, cold start {:.1f}\n", trace.name,
             Name(policy), steady, warm, cold);
  EXPECT_NEAR(warm, steady, 1);
  EXPECT_LT(cold, steady - 2);
}

TEST(HitRatio, OnRealRatings) {
  const auto movies = Movies();
  // The figures are the same in every build, and some take too long under a sanitizer.
  if (!movies || kSanitized) GTEST_SKIP() << "needs HOTROW_RATINGS, and a release build";
  for (const auto& [policy, least] : {std::pair(Policy::kLru, 63), {Policy::kTinyLfu, 69}}) {
    EXPECT_GE(ExpectGoodPredictions(*movies, policy, {}, movies->ids), least);
    ExpectAWarmRestart(*movies, policy);
  }
}

TEST(HitRatio, OnGeneratedIds) {
  if (kSanitized) GTEST_SKIP() << "needs a release build";
  for (const Trace& trace :
       {Generated(Popularity::kZipf), Generated(Popularity::kDrift), WithScans()}) {
    const double lru = ExpectGoodPredictions(trace, Policy::kLru);
    EXPECT_NEAR(lru, ExactLruOnSecondHalf(trace), 1);
    EXPECT_GT(ExpectGoodPredictions(trace, Policy::kTinyLfu), lru + 2);
  }
  for (const Policy policy : kPolicies) ExpectAWarmRestart(Generated(Popularity::kZipf), policy);
}

TEST(HitRatio, SurvivesARestart) {
  for (const Policy policy : kPolicies)
    ExpectAWarmRestart(Generated(Popularity::kZipf, 4096, 60'000), policy);
}

TEST(HitRatio, CoversTheLastMinuteAndCountsOnlyValidIds) {
  const Trace trace{.rows = 100, .ids_per_request = 10, .cache_rows = 32};
  Served served(trace, Policy::kLru);
  EXPECT_TRUE(std::isnan(served.report().hit_ratio));
  EXPECT_EQ(served.Play(std::array<int64_t, 4>{1, 2, kPadding, 3}), 0);
  EXPECT_EQ(served.Play(std::array<int64_t, 5>{1, 2, kPadding, 3, 4}), 75);
  served.clock().Advance(59s);
  EXPECT_EQ(served.report().hit_ratio, 0.75);
  EXPECT_THAT(served.report().predicted_hit_ratios, testing::Each(0.75));
  served.clock().Advance(1s);
  const cache::Report report = served.report();
  EXPECT_TRUE(std::isnan(report.hit_ratio) && std::isnan(report.predicted_hit_ratios[0]));
  EXPECT_THAT(*report.tables[0], testing::FieldsAre(3, 4));
  EXPECT_EQ(report.capacity_rows, 32);
}

TEST(HitRatio, ThePredictionHoldsWhenItHasTimeForOnlySomeOfTheTraffic) {
  if (kSanitized) GTEST_SKIP() << "needs a release build";
  const Trace trace = Generated(Popularity::kZipf, 2048, 2'000'000);
  Served served(trace, Policy::kLru);
  const double real = served.Play(trace.ids);

  const std::vector table = {SourceOf(CountingMatrix("a", trace.rows, 1), {}, Placement::kCached)};
  cache::HitRatioPredictor predictor(cache::Layout::For(table, {{.bytes = 4 * trace.cache_rows}}),
                                     Policy::kLru);
  TimePoint now = served.clock().Now();
  for (size_t first = 0; first < trace.ids.size(); first += 200, now += 200us) {
    const WorkItem item{.rows = std::span(trace.ids).subspan(first, 200)};
    predictor.Observe({&item, 1}, 200, now);
  }
  EXPECT_NEAR(100 * predictor.HitRatios(now)[1], real, 1);
}

TEST(WarmStart, SavesAtEachIntervalAndFillsACacheOfAnySizeHottestLast) {
  const TempDir dir;
  const Trace trace{.rows = 100, .ids_per_request = 1, .cache_rows = 16};
  Served first(trace, Policy::kLru, 1, dir.path() / "state");
  FakeClock clock;
  VersionManager manager(first.engine(), {});
  const BackgroundTasks background({}, nullptr, manager, first.engine(), clock);
  for (const int64_t row : {7, 8}) {
    first.Play({&row, 1});
    clock.Advance(4min);
    EXPECT_EQ(Served(trace, Policy::kLru, 1, dir.path() / "state").Play({&row, 1}), 0);
    clock.Advance(1min);
    EXPECT_EQ(Served(trace, Policy::kTinyLfu, 100, dir.path() / "state").Play({&row, 1}), 100);
  }

  Served second(trace, Policy::kLru, 1, dir.path() / "state");
  std::vector<int64_t> newer(15);
  std::iota(newer.begin(), newer.end(), 50);
  second.Play(newer);
  EXPECT_EQ(second.Play(std::array<int64_t, 1>{8}), 100);
  EXPECT_EQ(second.Play(std::array<int64_t, 1>{7}), 0);
}

}  // namespace
}  // namespace hotrow::test
