// What a valid request gets. In these tables every element of row i is i + 1.

#include "tests/support/gated_backend.h"
#include "tests/support/matchers.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::IsEmpty;

class Answers : public testing::Test {
 protected:
  // Tables of one column, each from the same tensor.
  TestEngine Serve(std::vector<TableOptions> tables) {
    for (TableOptions& table : tables) table.tensor = "a";
    return TestEngine(backend_, {{.tensors = {CountingMatrix("a", 10, 1)}, .tables = tables}});
  }

  GatedBackend backend_;
};

TEST_F(Answers, SumAndMeanTablesMixInOneTensor) {
  TestEngine engine =
      Serve({{.name = "s"}, {.name = "m", .settings = {.pooling = Pooling::kMean}}});
  const auto reply =
      engine.Send({.features = {"m", "s"}, .lengths = {2, 3, 2, 0}, .ids = {0, 9, 0, 1, 9, 0, 9}});
  EXPECT_THAT(NamesOf(reply->tensors().at(0)), ElementsAre("m", "s"));
  EXPECT_THAT(reply->values(), ElementsAre(5.5, 11, FloatEq(13.0F / 3), 0));
}

TEST_F(Answers, OddWidthsSitSideBySide) {
  for (const Precision precision : {Precision::kFp32, Precision::kFp8, Precision::kInt2}) {
    TestEngine engine(backend_,
                      {{.tensors = {CountingMatrix("a", 10, 1), CountingMatrix("b", 10, 3),
                                    CountingMatrix("c", 10, 8)},
                        .tables = {{.name = "a", .precision = precision},
                                   {.name = "b", .precision = precision},
                                   {.name = "c", .precision = precision}}}});
    EXPECT_EQ(engine.Send({.features = {"a", "b", "c"}, .lengths = {1, 1, 1}, .ids = {2, 2, 2}})
                  ->values(),
              std::vector<float>(12, 3));
  }
}

TEST_F(Answers, EmptyBagsGiveZeros) {
  TestEngine engine(backend_);
  engine.Send(Bag({9}));  // Leaves numbers in the buffer that is used next.
  EXPECT_THAT(engine.Send({.features = {"a"}, .lengths = {0, 0}})->rows(), ElementsAre(0, 0));
}

TEST_F(Answers, AnEmptyBatchGivesAnEmptyTensor) {
  TestEngine engine(backend_);
  EXPECT_EQ(engine.Send({.features = {"a"}})->tensors().at(0).rows, 0);
  EXPECT_EQ(engine.Send({})->tensors().size(), 0);
  EXPECT_THAT(backend_.batches(), IsEmpty());
}

TEST_F(Answers, PaddingIsLeftOutOfAMeanAndIsAZeroRowUnpooled) {
  TestEngine engine = Serve({{.name = "m", .settings = {.pooling = Pooling::kMean}},
                             {.name = "u", .settings = {.pooling = Pooling::kNone}}});
  const auto reply =
      engine.Send({.features = {"u", "m"}, .lengths = {3, 2}, .ids = {4, -1, 0, 5, -1}});
  EXPECT_THAT(reply->values(0), ElementsAre(6));
  EXPECT_THAT(reply->values(1), ElementsAre(5, 0, 1));
}

TEST_F(Answers, WeightsApplyOnlyWhereTheyShould) {
  TestEngine engine =
      Serve({{.name = "s", .settings = {.features = {"x"}, .weights = Weights::kRequired}},
             {.name = "m", .settings = {.features = {"x"}, .pooling = Pooling::kMean}},
             {.name = "i", .settings = {.features = {"x"}, .weights = Weights::kIgnored}},
             {.name = "u", .settings = {.features = {"x"}, .pooling = Pooling::kNone}}});
  const auto reply =
      engine.Send({.features = {"x"}, .lengths = {2}, .ids = {0, 1}, .weights = {10, 3}});
  EXPECT_THAT(NamesOf(reply->tensors().at(0)), ElementsAre("x@s", "x@m", "x@i"));
  EXPECT_THAT(reply->values(0), ElementsAre(16, 8, 3));
  EXPECT_THAT(reply->values(1), ElementsAre(1, 2));
}

TEST_F(Answers, UnknownIdsFollowTheirTablesRuleAndAreCounted) {
  TestEngine engine =
      Serve({{.name = "z",
              .settings = {.features = {"x"},
                           .pooling = Pooling::kMean,
                           .unknown_ids = UnknownIds::kZero}},
             {.name = "f", .settings = {.features = {"x"}, .unknown_ids = UnknownIds::kFirstRow}},
             {.name = "l", .settings = {.features = {"x"}, .unknown_ids = UnknownIds::kLastRow}}});
  const auto reply = engine.Send(
      {.features = {"x"}, .lengths = {6}, .ids = {5, 10, -2, INT64_MAX, INT64_MIN, -1}});
  EXPECT_THAT(reply->values(), ElementsAre(FloatEq(6.0F / 5), 6 + 4, 6 + 40));
  const ModelSnapshot snapshot = engine.Snapshot();
  ASSERT_EQ(snapshot.tables.size(), 3);
  for (const ModelSnapshot::Table& table : snapshot.tables) {
    EXPECT_EQ(table.ids, 6);
    EXPECT_EQ(table.unknown_ids, 4);
  }
}

TEST_F(Answers, BatchSizesGiveOneTensorPerFeature) {
  TestEngine engine = Serve({{.name = "item", .settings = {.features = {"user", "candidate"}}}});
  const auto reply = engine.Send({.features = {"user", "candidate"},
                                  .batch_sizes = {1, 3},
                                  .lengths = {2, 1, 1, 1},
                                  .ids = {0, 1, 7, 8, 9}});
  EXPECT_THAT(reply->values(0), ElementsAre(3));
  EXPECT_THAT(reply->values(1), ElementsAre(8, 9, 10));
}

TEST_F(Answers, GroupsReorderRepeatAndOmitButPoolOnce) {
  TestEngine engine = Serve({{.name = "x"}, {.name = "y"}, {.name = "z"}});
  const auto reply = engine.Send({.features = {"x", "y", "z"},
                                  .lengths = {1, 1, 1, 1, 1, 1},
                                  .ids = {0, 1, 2, 3, 4, 5},
                                  .outputs = {{"z", "x"}, {"x"}}});
  EXPECT_THAT(reply->values(0), ElementsAre(5, 1, 6, 2));
  EXPECT_THAT(reply->values(1), ElementsAre(1, 2));
  EXPECT_THAT(backend_.batches(), ElementsAre(ElementsAre(0, 2)));
}

TEST_F(Answers, EachModelHasItsOwnTables) {
  TestEngine engine(backend_, {{.name = "p"}, {.name = "q", .tensors = {Matrix("a", 1, {42})}}});
  Request request = Bag({0});
  request.model = "q";
  request.model_version = 1;
  EXPECT_THAT(engine.Send(request)->rows(), ElementsAre(42));
  request.model = "p";
  EXPECT_THAT(engine.Send(request)->rows(), ElementsAre(1));
}

}  // namespace
}  // namespace hotrow::test
