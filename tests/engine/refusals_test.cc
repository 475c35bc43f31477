// A bad request fails alone, before any work, with a message that gives the numbers.

#include "tests/support/gated_backend.h"
#include "tests/support/matchers.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

class Refusals : public testing::Test {
 protected:
  absl::Status StatusOf(Request request) {
    const size_t batches = backend_.batches().size();
    absl::Status status = engine_.Send(std::move(request))->status();
    EXPECT_EQ(backend_.batches().size(), batches);
    EXPECT_EQ(engine_.engine().in_flight_bytes(), 0);
    EXPECT_THAT(engine_.Send(Bag({2}))->rows(), ElementsAre(3));
    return status;
  }

  template <typename... Parts>
  static testing::Matcher<absl::Status> IsInvalid(const Parts&... parts) {
    return IsError(Code::kInvalidArgument, parts...);
  }

  GatedBackend backend_;
  TestEngine engine_{
      backend_,
      {{.tensors = {CountingMatrix("a"), CountingMatrix("wide", 1, 8192)},
        .tables = {{.name = "a"},
                   {.name = "mean", .tensor = "a", .settings = {.pooling = Pooling::kMean}},
                   {.name = "rows", .tensor = "a", .settings = {.pooling = Pooling::kNone}},
                   {.name = "scored", .tensor = "a", .settings = {.weights = Weights::kRequired}},
                   {.name = "wide"}}}},
      {.limits = {
           .max_request_ids = 100, .max_response_size = kMiB, .max_in_flight_size = 900 * kKiB}}};
};

TEST_F(Refusals, LengthsThatDoNotFitTheBatch) {
  Request request{.features = {"a", "mean"}, .lengths = {1, 1, 1}, .ids = {0, 0, 0}};
  EXPECT_THAT(StatusOf(request), IsInvalid("expected 4, got 3"));
  request.batch_sizes = {2, 2};
  EXPECT_THAT(StatusOf(request), IsInvalid("expected 4, got 3"));
  request.batch_sizes = {3};
  EXPECT_THAT(StatusOf(request), IsInvalid("expected 2 batch sizes", "got 1"));
  request.batch_sizes = {4, UINT32_MAX};  // Their 32-bit sum is 3.
  EXPECT_THAT(StatusOf(request), IsInvalid("expected 4294967299, got 3"));
  EXPECT_THAT(StatusOf({.lengths = {0}}), IsInvalid("no features"));
}

TEST_F(Refusals, LengthsThatPassTheIds) {
  EXPECT_THAT(StatusOf({.features = {"a"}, .lengths = {0, 2}}),
              IsInvalid("'a'", "add up to 2", "0 ids"));
  EXPECT_THAT(StatusOf({.features = {"a"}, .lengths = {2, UINT32_MAX - 1}}),
              IsInvalid("'a'", "add up to 4294967296"));
}

TEST_F(Refusals, IdsThatAreInNoBag) {
  EXPECT_THAT(StatusOf({.features = {"a"}, .ids = {0, 1, 2, 3, 4, 5}}),
              IsInvalid("add up to 0", "6 ids"));
  EXPECT_THAT(StatusOf({.features = {"mean"}, .lengths = {2}, .ids = {0, 1, 2}}),
              IsInvalid("'mean'", "add up to 2", "3 ids"));
  EXPECT_THAT(StatusOf({.ids = {0}}), IsInvalid("1 id"));
}

TEST_F(Refusals, WrongWeights) {
  EXPECT_THAT(StatusOf({.features = {"a"}, .lengths = {2}, .ids = {0, 1}, .weights = {1}}),
              IsInvalid("expected 2 weights", "got 1"));
  EXPECT_THAT(StatusOf({.features = {"scored"}, .lengths = {1}, .ids = {0}}),
              IsInvalid("'scored' requires weights"));
  EXPECT_THAT(engine_.Send({.features = {"scored"}, .lengths = {0}})->rows(), ElementsAre(0));
}

TEST_F(Refusals, AnIdOutsideTheTable) {
  for (const int64_t id : {int64_t{10}, int64_t{-2}, int64_t{1} << 32, INT64_MAX, INT64_MIN}) {
    EXPECT_THAT(StatusOf(Bag({9, id})),
                IsInvalid("feature 'a'", fmt::format("id {},", id), "position 1", "10 rows"));
  }
  EXPECT_EQ(engine_.Snapshot().tables.at(0).unknown_ids, 5);
}

TEST_F(Refusals, WrongNames) {
  EXPECT_THAT(StatusOf({.features = {"maen"}}), IsError(Code::kNotFound, "'maen'", "mean 'mean'"));
  EXPECT_THAT(StatusOf({.features = {"a", "a"}}), IsInvalid("'a' is given twice"));
  EXPECT_THAT(StatusOf({.model = "x\n"}), IsError(Code::kNotFound, R"(model 'x\x0a')"));
  EXPECT_THAT(StatusOf({.model_version = 7}), IsError(Code::kFailedPrecondition, "version 7"));
}

TEST_F(Refusals, WrongGroups) {
  const auto with = [&](std::vector<std::vector<std::string>> outputs) {
    return StatusOf({.features = {"a", "mean", "rows"},
                     .batch_sizes = {1, 2, 1},
                     .lengths = {0, 0, 0, 0},
                     .outputs = std::move(outputs)});
  };
  EXPECT_THAT(with({{"a"}, {}}), IsInvalid("output 1", "no features"));
  EXPECT_THAT(with({{"b"}}), IsError(Code::kNotFound, "output 0", "'b'"));
  EXPECT_THAT(with({{"wide"}}), IsInvalid("'wide' is not among"));
  EXPECT_THAT(with({{"a", "rows"}}), IsInvalid("'rows' is unpooled"));
  EXPECT_THAT(with({{"a", "mean"}}), IsInvalid("'mean' has 2 bags", "'a' has 1"));
  EXPECT_THAT(with({std::vector<std::string>(kMaxUsesOfFeature + 1, "a")}),
              IsError(Code::kResourceExhausted, "'a' more than 64 times"));
}

TEST_F(Refusals, TooManyIds) {
  Must(engine_.Send(Bag(std::vector<int64_t>(100)))->status());
  EXPECT_THAT(StatusOf(Bag(std::vector<int64_t>(101))),
              IsError(Code::kResourceExhausted, "101 ids", "max_request_ids is 100"));
}

TEST_F(Refusals, ASmallRequestForAHugeReply) {
  EXPECT_THAT(StatusOf({.features = {"wide"}, .lengths = std::vector<uint32_t>(33)}),
              IsError(Code::kResourceExhausted, "1081344 bytes", "max_response_size is 1.00 MiB"));
  EXPECT_THAT(StatusOf({.features = {"wide"},
                        .lengths = std::vector<uint32_t>(100'000),
                        .outputs = {std::vector<std::string>(64, "wide")}}),
              IsError(Code::kResourceExhausted, "195 GiB"));
}

TEST_F(Refusals, WhatCanNeverBeInFlightIsNotWorthRetrying) {
  EXPECT_THAT(StatusOf({.features = {"wide"}, .lengths = std::vector<uint32_t>(32)}),
              IsError(Code::kResourceExhausted, "max_in_flight_size is 900 KiB"));
}

TEST_F(Refusals, AReplyCountsAsInFlightUntilItIsLetGo) {
  const Request large{.features = {"wide"}, .lengths = std::vector<uint32_t>(16)};
  auto held = engine_.Send(large);
  Must(held->status());
  EXPECT_GT(engine_.engine().in_flight_bytes(), 512 * kKiB);
  const auto refused = engine_.Send(large);
  EXPECT_THAT(refused->status(), IsError(Code::kUnavailable, "overloaded"));
  EXPECT_TRUE(IsOverloaded(refused->status()));
  held.reset();
  Must(engine_.Send(large)->status());
}

TEST(Models, OneMustBeNamedAndLoaded) {
  GatedBackend backend;
  TestEngine engine(backend, {{.name = "p"}, {.name = "q", .tensors = {}}});
  EXPECT_THAT(engine.Send({})->status(), IsError(Code::kInvalidArgument, "p, q"));
  EXPECT_THAT(engine.Send({.model = "q"})->status(), IsError(Code::kUnavailable, "loading"));
}

}  // namespace
}  // namespace hotrow::test
