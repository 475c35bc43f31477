// What ids and weights mean: padding, unsigned ids, and weights that nobody has vouched for. In
// these tables every element of row i is i + 1.

#include "tests/support/devices.h"
#include "tests/support/gated_backend.h"
#include "tests/support/matchers.h"
#include "tests/support/test_cluster.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using testing::FloatEq;

TestModel ModelWith(const TableOptions& settings, uint64_t rows = 10) {
  TestModel model{.tensors = {CountingMatrix("a", rows)}, .tables = {settings}};
  model.tables[0].name = "a";
  return model;
}

Request Unsigned(Request request) {
  request.unsigned_ids = {true};
  return request;
}

class Padding : public DeviceTest {};

TEST_P(Padding, IsNotCountedInAMeanUnderAnySharding) {
  for (const Sharding sharding : {Sharding::kTable, Sharding::kRow, Sharding::kColumn}) {
    const TestModel model =
        ModelWith({.settings = {.pooling = Pooling::kMean, .sharding = sharding, .padding_id = 7}});
    TestCluster cluster({{{&backend()}, model}, {{&backend()}, model}});
    for (const size_t entry : {0, 1}) {
      Request request{
          .features = {"a"}, .lengths = {4, 2, 0, 3}, .ids = {1, 3, -1, -1, 7, -1, 7, 0, 3}};
      EXPECT_THAT(cluster[entry].Send(request)->rows(), ElementsAre(3, 0, 0, 2.5));
      request.weights = {2, 1, 9, 9, 9, 9, 9, 4, 2};
      EXPECT_THAT(cluster[entry].Send(request)->rows(), ElementsAre(4, 0, 0, 6));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Padding, testing::ValuesIn(AllDevices()), DeviceTest::NameOf);

class Meaning : public testing::Test {
 protected:
  std::vector<float> RowsFor(const TestModel& model, Request request) {
    return TestEngine(backend_, {model}).Send(std::move(request))->rows();
  }
  absl::Status StatusFor(const TestModel& model, Request request) {
    return TestEngine(backend_, {model}).Send(std::move(request))->status();
  }

  GatedBackend backend_;
};

TEST_F(Meaning, APaddingIdAddsNothingToABagButKeepsItsRowWhenUnpooled) {
  for (const bool packed : {false, true}) {
    TestModel model = ModelWith({.settings = {.padding_id = 2}});
    model.packed = packed;
    EXPECT_THAT(RowsFor(model, Bag({2, 4, 2})), ElementsAre(5));
    EXPECT_THAT(RowsFor(model, Unsigned(Bag({2, 4}))), ElementsAre(5));
    model.tables[0].settings.pooling = Pooling::kNone;
    EXPECT_THAT(RowsFor(model, Bag({2, -1})), ElementsAre(3, 0));
  }
  EXPECT_THROW(PlanOf(ModelWith({.settings = {.padding_id = 10}})), std::runtime_error);
}

TEST_F(Meaning, AnUnknownIdThatAddsNothingStillCountsInAMean) {
  const TestModel model =
      ModelWith({.settings = {.pooling = Pooling::kMean, .unknown_ids = UnknownIds::kZero}});
  EXPECT_THAT(RowsFor(model, Bag({5, 99, -1})), ElementsAre(3));
  EXPECT_THAT(RowsFor(model, Unsigned(Bag({5, 99, -1}))), ElementsAre(FloatEq(2)));
}

TEST_F(Meaning, UnsignedIdsAreUnsignedUnderModuloAndNoneIsPadding) {
  const TestModel model =
      ModelWith({.settings = {.pooling = Pooling::kNone, .id_map = IdMapping::kModulo}}, 1000);
  const Request request = Bag({INT64_MIN + 5, -1, 7});
  EXPECT_THAT(RowsFor(model, Unsigned(request)), ElementsAre(813 + 1, 615 + 1, 7 + 1));
  EXPECT_THAT(RowsFor(model, request), ElementsAre(197 + 1, 0, 7 + 1));
  EXPECT_THAT(StatusFor(ModelWith({}), Unsigned(Bag({-1}))),
              IsError(Code::kInvalidArgument, "id 18446744073709551615"));
}

TEST_F(Meaning, AStateDictsTableRefusesWeightsUntilTheirUseIsStated) {
  TestModel model{.tensors = {CountingMatrix("embedding_bags.a.weight")},
                  .defaults = {.settings = {.pooling = Pooling::kSum}}};
  Request request = Bag({1, 3});
  EXPECT_THAT(RowsFor(model, request), ElementsAre(6));
  request.weights = {1, 1};
  EXPECT_THAT(RowsFor(model, request), ElementsAre(6));
  request.weights = {0.5, 0.5};
  EXPECT_THAT(StatusFor(model, request),
              IsError(Code::kInvalidArgument, "'a'", "--weights ignored"));
  model.defaults.settings.weights = Weights::kIgnored;
  EXPECT_THAT(RowsFor(model, request), ElementsAre(6));
  model.defaults.settings.weights = Weights::kRequired;
  EXPECT_THAT(RowsFor(model, request), ElementsAre(3));
}

TEST_F(Meaning, FillerIsNotWeights) {
  Request request = Bag({1, 3});
  request.weights = {9, 9};
  request.unweighted = {true};
  EXPECT_THAT(RowsFor(ModelWith({}), request), ElementsAre(6));
  EXPECT_THAT(StatusFor(ModelWith({.settings = {.weights = Weights::kRequired}}), request),
              IsError(Code::kInvalidArgument, "'a' requires weights"));
}

TEST_F(Meaning, AListOfFlagsMustFitTheFeatures) {
  for (const auto flags : {&Request::unsigned_ids, &Request::unweighted}) {
    Request request = Bag({1});
    request.*flags = {false, false};
    EXPECT_THAT(StatusFor(ModelWith({}), request),
                IsError(Code::kInvalidArgument, "expected 1, got 2"));
  }
}

}  // namespace
}  // namespace hotrow::test
