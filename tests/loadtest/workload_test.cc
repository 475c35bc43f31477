#include "loadtest/workload/workload.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "loadtest/workload/dlrm.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using loadtest::IdStream;
using loadtest::Popularity;
using loadtest::Workload;
using loadtest::WorkloadKind;
using testing::ElementsAre;

// Inputs f0, f1 and so on, of 1000 rows.
v1::Model ModelOf(int features) {
  v1::Model model;
  for (int i = 0; i < features; ++i) {
    v1::Feature& feature = *model.add_features();
    feature.set_input(fmt::format("f{}", i));
    feature.set_table_rows(1000);
  }
  return model;
}

v1::LookupRequest FirstRequest(const v1::Model& model, const loadtest::WorkloadOptions& options) {
  const auto workload = Must(Workload::Create(model, options));
  return workload->NewStream().Next();
}

// Each row's share of the next draws, with the row, largest first.
std::vector<std::pair<double, int64_t>> Shares(IdStream& stream, int draws) {
  std::map<int64_t, int> counts;
  for (int i = 0; i < draws; ++i) ++counts[stream.Next()];
  std::vector<std::pair<double, int64_t>> shares;
  shares.reserve(counts.size());
  for (const auto& [row, count] : counts) shares.emplace_back(double(count) / draws, row);
  std::ranges::sort(shares, std::greater());
  return shares;
}

TEST(IdStream, FollowsZipfsLawOverEveryRow) {
  for (const double exponent : {0.5, 1.05}) {
    IdStream stream(300, {Popularity::kZipf, exponent}, 1);
    const auto shares = Shares(stream, 200'000);
    ASSERT_EQ(shares.size(), 300);
    double total = 0;
    for (int rank = 1; rank <= 300; ++rank) total += std::pow(rank, -exponent);
    for (const int rank : {1, 2, 10, 150}) {
      EXPECT_NEAR(shares[rank - 1].first * total * std::pow(rank, exponent), 1, 0.06) << rank;
    }
    for (const auto& [share, row] : shares) ASSERT_LT(static_cast<uint64_t>(row), 300);
  }
}

TEST(IdStream, SeedsAgreeOnWhatIsHotAndADriftMovesOn) {
  IdStream one(1'000'000, {}, 1);
  IdStream other(1'000'000, {}, 2);
  EXPECT_EQ(Shares(one, 2000)[0].second, Shares(other, 2000)[0].second);

  IdStream drift(1'000'000, {Popularity::kDrift, 1.05, 2000}, 1);
  std::set<int64_t> hottest;
  for (int i = 0; i < 5; ++i) hottest.insert(Shares(drift, 2000)[0].second);
  EXPECT_EQ(hottest.size(), 5);
}

TEST(Workload, TheSeedDecidesTheRequestsAndNoTwoAreAlike) {
  const auto ids = [](const v1::LookupRequest& request) {
    return std::vector(request.ids().begin(), request.ids().end());
  };
  const auto first = ids(FirstRequest(ModelOf(2), {}));
  EXPECT_EQ(first.size(), 2 * 16 * 20);
  EXPECT_EQ(first, ids(FirstRequest(ModelOf(2), {})));
  EXPECT_NE(first, ids(FirstRequest(ModelOf(2), {.seed = 2})));
  const auto workload = Must(Workload::Create(ModelOf(2), {}));
  Workload::Stream stream = workload->NewStream();
  EXPECT_EQ(ids(stream.Next()), first);
  EXPECT_NE(ids(stream.Next()), first);
  EXPECT_NE(ids(workload->NewStream().Next()), first);
}

TEST(Workload, StreamsDriftTogether) {
  const auto workload = Must(Workload::Create(
      ModelOf(1),
      {.kind = WorkloadKind::kDrift, .samples = 1, .bag = 1, .skew = 10, .drift_interval = 2}));
  Workload::Stream busy = workload->NewStream();
  const int64_t first = busy.Next().ids(0);
  busy.Next();
  const int64_t hot = busy.Next().ids(0);
  EXPECT_NE(hot, first);
  EXPECT_EQ(workload->NewStream().Next().ids(0), hot);
}

TEST(Workload, SuitsEveryTableThatAnInputFeeds) {
  v1::Model model = ModelOf(2);
  model.mutable_features(1)->set_input("f0");
  model.mutable_features(1)->set_table_rows(3);
  model.mutable_features(1)->set_weights("required");
  const v1::LookupRequest request = FirstRequest(model, {.kind = WorkloadKind::kUniform});
  EXPECT_THAT(request.features(), ElementsAre("f0"));
  EXPECT_THAT(std::set(request.ids().begin(), request.ids().end()), ElementsAre(0, 1, 2));
  EXPECT_EQ(request.weights_size(), request.ids_size());
}

TEST(Workload, CandidatesSendTheUserOnce) {
  const v1::LookupRequest request = FirstRequest(
      ModelOf(3),
      {.kind = WorkloadKind::kCandidates, .user_features = {"f1"}, .samples = 2, .bag = 7});
  EXPECT_THAT(request.batch_sizes(), ElementsAre(2, 1, 2));
  EXPECT_THAT(request.lengths(), ElementsAre(1, 1, 7, 1, 1));
  EXPECT_EQ(request.ids_size(), 11);
}

TEST(Workload, DlrmHasMlperfsTotals) {
  uint64_t rows = 0;
  for (const auto& table : loadtest::kDlrmTables) rows += table.rows;
  EXPECT_EQ(rows, 204'184'588);
  EXPECT_EQ(FirstRequest(ModelOf(26), {.kind = WorkloadKind::kDlrm, .samples = 3}).ids_size(),
            3 * 214);
}

TEST(Workload, StreamsTakeATracesSamplesInTurnAndItRepeats) {
  const TempDir dir;
  const auto workload = Must(Workload::Create(
      ModelOf(2),
      {.kind = WorkloadKind::kTrace, .samples = 2, .trace = {dir.Write("t", "1,11\n2 3,\n4,14")}}));
  Workload::Stream one = workload->NewStream();
  const v1::LookupRequest& request = one.Next();
  EXPECT_THAT(request.lengths(), ElementsAre(1, 2, 1, 0));
  EXPECT_THAT(request.ids(), ElementsAre(1, 2, 3, 11));
  EXPECT_THAT(workload->NewStream().Next().ids(), ElementsAre(4, 1, 14, 11));
}

TEST(Workload, WhatCannotBeSentIsRefused) {
  const auto refusal = [](const loadtest::WorkloadOptions& options) {
    return Workload::Create(ModelOf(2), options).status();
  };
  EXPECT_THAT(refusal({.kind = WorkloadKind::kDlrm}),
              IsError(Code::kInvalidArgument, "26 features, not 2"));
  EXPECT_THAT(refusal({.features = {"f9"}}), IsError(Code::kNotFound, "--features", "'f9'"));
  EXPECT_THAT(refusal({.samples = 10'000'000, .bag = 10'000'000}),
              IsError(Code::kInvalidArgument, "the most"));
}

TEST(FindModel, TakesTheDefaultModelAndNoOtherInItsPlace) {
  v1::DescribeResponse description;
  const auto add = [&](const char* name) {
    v1::Model& model = *description.add_models();
    model.set_name(name);
    model.set_is_default(true);
  };
  add("a");
  EXPECT_EQ(Must(loadtest::FindModel(description, "", 0)).name(), "a");

  description.set_default_model("b");
  EXPECT_THAT(loadtest::FindModel(description, "", 0).status(),
              IsError(Code::kUnavailable, "'b' has no version yet"));

  add("b");
  EXPECT_EQ(Must(loadtest::FindModel(description, "", 0)).name(), "b");
  EXPECT_EQ(Must(loadtest::FindModel(description, "a", 0)).name(), "a");

  description.clear_default_model();
  EXPECT_THAT(loadtest::FindModel(description, "", 0).status(),
              IsError(Code::kInvalidArgument, "--model"));
}

}  // namespace
}  // namespace hotrow::test
