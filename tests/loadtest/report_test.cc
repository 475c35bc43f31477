#include <algorithm>
#include <chrono>
#include <cmath>

#include "gmock/gmock.h"
#include "loadtest/driver/rate_search.h"
#include "loadtest/report/html_report.h"
#include "loadtest/report/json_report.h"
#include "nlohmann/json.hpp"
#include "tests/support/random.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// For two seconds: 99 successes, of 1 to 99 ms, and one failure.
loadtest::Run SomeRun() {
  loadtest::Run run{.load = {50, 4}, .length = 2s};
  for (int i = 1; i < 100; ++i) run.stats.latency.Add(i * 1ms);
  run.stats.replies = 99;
  run.stats.Fail("UNAVAILABLE", "<i>busy</i>");
  return run;
}

TEST(Histogram, PercentilesAreNeverUnderAndWithinOnePerCent) {
  Random random(1);
  std::vector<Duration> all;
  std::array<loadtest::Histogram, 2> halves;
  for (int i = 0; i < 10'000; ++i) {
    all.emplace_back(random.Below(size_t{1} << random.Below(45)));
    halves[i % 2].Add(all.back());
  }
  std::ranges::sort(all);
  const loadtest::Histogram& whole = halves[0] += halves[1];
  for (size_t rank = 25; rank <= all.size(); rank += 25) {
    const Duration reported = whole.Percentile(double(rank) / 100);
    ASSERT_GE(reported, all[rank - 1]);
    ASSERT_LE(reported, all[rank - 1] * 1.01);
  }
  EXPECT_EQ(whole.Percentile(100), all.back());
}

TEST(RateSearch, EndsJustUnderTheLimitFromAboveOrBelow) {
  for (const double limit : {3.0, 260.0, 1000.0, 7777.0}) {
    double best = 0;
    loadtest::RateSearch search(std::min(1000.0, 4 * limit));
    for (; search.next(); search.Record(search.next() <= limit)) {
      if (search.next() <= limit) best = std::max(best, *search.next());
    }
    EXPECT_GE(best * 1.05, limit);
  }
}

TEST(RateSearch, IsBoundedIfEverythingHoldsOrNothingDoes) {
  for (const bool held : {true, false}) {
    int steps = 0;
    for (loadtest::RateSearch search(1e6); search.next(); search.Record(held)) ++steps;
    EXPECT_EQ(steps, loadtest::RateSearch::kMaxSteps);
  }
}

TEST(Targets, EachIsMissedJustPastItsLimit) {
  loadtest::Run run = SomeRun();
  EXPECT_THAT((loadtest::Targets{99ms, 49.5, 0.01}.MissedBy(run)), IsEmpty());
  EXPECT_THAT((loadtest::Targets{98ms, 49.6, 0.009}.MissedBy(run)),
              ElementsAre("p99 was 99.0 ms, over 98.0 ms", "throughput was 49.5/s, under 49.6/s",
                          "1 of 100 requests failed, over 0.9%"));
  run.stats.Fail("DEADLINE_EXCEEDED", "");
  EXPECT_THAT(loadtest::Targets{1h}.MissedBy(run), ElementsAre(HasSubstr("there is no p99")));
  run.verification = {10, 1, "why"};
  EXPECT_THAT(loadtest::Targets().MissedBy(run),
              ElementsAre("1 of 10 answers checked were wrong (why)"));
  run.verification.emplace();
  EXPECT_THAT(loadtest::Targets().MissedBy(run), ElementsAre("no answer could be checked"));
  EXPECT_THAT(loadtest::Targets().MissedBy({}), ElementsAre("no request succeeded"));
}

TEST(Report, JsonLeadsWithTheHeadlineRun) {
  const auto json = nlohmann::json::parse(
      ToJson(loadtest::Report{.model = "\xFF\"", .runs = {{}, SomeRun()}, .headline = 1}));
  EXPECT_EQ(json["requests"], 100);
  EXPECT_EQ(json["errors"], 1);
  EXPECT_EQ(json["errors_by_status"]["UNAVAILABLE"], 1);
  EXPECT_EQ(json["requests_per_second"], 49.5);
  EXPECT_NEAR(json["latency_seconds"]["p50"], 0.050, 0.0005);
  EXPECT_EQ(json["latency_seconds"]["p99.9"], 0.099);
  EXPECT_TRUE(json["runs"][0]["latency_seconds"].is_null());
}

TEST(Report, HtmlKeepsTextAsTextAndDrawsEachRunThatHasLatencies) {
  const std::string tag = "<i>";
  const std::string html = ToHtml(loadtest::Report{.target = tag,
                                                   .device = tag,
                                                   .model = tag,
                                                   .workload = tag,
                                                   .runs = {SomeRun(), {}},
                                                   .missed = {tag}});
  EXPECT_THAT(html, Not(HasSubstr(tag)));
  EXPECT_THAT(html, HasSubstr("&#60;i&#62;busy"));
  EXPECT_THAT(html, HasSubstr("<title>50/s: p99 99.0 ms</title>"));
  EXPECT_THAT(html, Not(testing::ContainsRegex("nan|inf|src=|href=")));
  EXPECT_THAT(ToHtml(loadtest::Report{.runs = {{}}}), Not(HasSubstr("<svg")));
}

}  // namespace
}  // namespace hotrow::test
