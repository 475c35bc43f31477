// What a graph is given for a request, and which requests are refused.

#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "tests/scoring/scoring.h"
#include "tests/support/devices.h"
#include "tests/support/test_cluster.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;
using enum ElementType;

// Returns the input, as float32.
Graph& Echo(Graph& graph, const std::string& name, const std::vector<Graph::Size>& shape,
            ElementType type = kFloat32) {
  return graph.Input(name, shape, type)
      .Node("Cast", {name}, "echo " + name, {{"to", 1}})
      .Output("echo " + name, shape);
}

class Scores : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(, Scores, testing::ValuesIn(AllDevices()), DeviceTest::NameOf);

TEST_P(Scores, AreTheGraphsOutputsForTheRows) {
  Served served(backend(), SumPlusX());
  EXPECT_THAT(served.ranker.Score(Samples({0, 4, -1}, {0.5, 1, 2})), ElementsAre(4.5, 21, 2));
  EXPECT_THAT(served.engine.Send(Bag({1, 2}))->rows(), ElementsAre(5));
}

TEST_P(Scores, RepeatALoneBagOrRow) {
  Served served(backend(), SumPlusX());
  EXPECT_THAT(served.ranker.Score(Samples({2}, {1, 2, 3})), ElementsAre(13, 14, 15));
  EXPECT_EQ(served.engine.Snapshot().tables[0].ids, 1);
  EXPECT_THAT(served.ranker.Score(Samples({0, 1}, {7})), ElementsAre(11, 15));
  EXPECT_THAT(served.ranker.Score(Samples(std::vector<int64_t>(9, 1))),
              ElementsAreArray(std::vector(9, 8.0F)));
}

TEST_P(Scores, OfNoSamplesAreEmpty) {
  Served served(backend(), SumPlusX().Independent());
  for (const Request& request : {Samples({}), Samples({3}, {})}) {
    const auto ticket = served.ranker.Send(request);
    EXPECT_THAT(ticket->scores(), ElementsAre());
    EXPECT_THAT(ticket->outcome().reply.scores[0].shape, ElementsAre(0, 1));
  }
}

TEST_P(Scores, GetFeaturesSideBySideInTheMetadatasOrder) {
  Graph graph;
  Echo(graph, "both", {"n", 6}).Metadata(R"({"format": 1, "inputs": {"both": ["b", "a"]}})");
  Served served(backend(), Echo(graph, "a", {"n", 4}), ThreeTables());

  auto ticket =
      served.ranker.Send({{"a", "b", "seq"}, {1, 2, 5}, {2, 1, 0, 0, 0, 0, 0, 0}, {0, 1, 8}});
  EXPECT_THAT(ticket->scores(0), ElementsAre(9, 9, 3, 3, 3, 3, 0, 0, 3, 3, 3, 3));
  EXPECT_THAT(ticket->scores(1), ElementsAreArray(std::vector(8, 3.0F)));
  ticket = served.ranker.Send({{"b", "a"}, {1, 2}, {1, 1, 1}, {8, 0, 1}});
  EXPECT_THAT(ticket->scores(0), ElementsAre(9, 9, 1, 1, 1, 1, 9, 9, 2, 2, 2, 2));
  EXPECT_THAT(ticket->scores(1), ElementsAre(1, 1, 1, 1, 2, 2, 2, 2));
}

TEST_P(Scores, GetAnUnpooledFeatureWithItsLengthsIdsAndValues) {
  Graph graph;
  Echo(graph, "seq", {"ids", 2});
  Echo(graph, "seq.lengths", {"n"}, kInt64);
  Echo(graph, "seq.ids", {"ids"}, kInt64);
  Echo(graph, "age", {"ids"});
  Served served(backend(), Echo(graph, "b", {"n", 2}), ThreeTables());
  const auto ages = [](const std::vector<float>& values) {
    return std::vector<Dense>{{"age", {std::ssize(values)}, BytesOf(values)}};
  };

  auto ticket = served.ranker.Send({.features = {"seq", "b"},
                                    .lengths = {0, 3, 0, 0},
                                    .ids = {4, -1, 0},
                                    .dense = ages({7, 8, 9})});
  EXPECT_THAT(ticket->scores(0), ElementsAre(5, 5, 0, 0, 1, 1));
  EXPECT_THAT(ticket->scores(1), ElementsAre(0, 3));
  EXPECT_THAT(ticket->scores(2), ElementsAre(4, -1, 0));
  EXPECT_THAT(ticket->scores(3), ElementsAre(7, 8, 9));

  Request once{.features = {"seq", "b"},
               .batch_sizes = {1, 3},
               .lengths = {2, 0, 0, 0},
               .ids = {4, 0},
               .dense = ages({7, 8})};
  ticket = served.ranker.Send(once);
  EXPECT_THAT(ticket->scores(0), ElementsAre(5, 5, 1, 1, 5, 5, 1, 1, 5, 5, 1, 1));
  EXPECT_THAT(ticket->scores(1), ElementsAre(2, 2, 2));
  EXPECT_THAT(ticket->scores(2), ElementsAre(4, 0, 4, 0, 4, 0));
  EXPECT_THAT(ticket->scores(3), ElementsAre(7, 8, 7, 8, 7, 8));
  once.dense = ages({1, 2, 3});
  EXPECT_THAT(served.ranker.Refusal(once),
              IsError(Code::kInvalidArgument, "'age'", "[3]", "[6]", "each id of feature 'seq'"));

  ticket = served.ranker.Send(
      {.features = {"seq", "b"}, .batch_sizes = {1, 2}, .lengths = {0, 0, 0}, .dense = ages({})});
  EXPECT_THAT(ticket->scores(0), ElementsAre());
  EXPECT_THAT(ticket->scores(1), ElementsAre(0, 0));
}

TEST_P(Scores, OfALargeRequestAreCutAndPutTogetherInOrder) {
  Served served(backend(), SumPlusX().Independent(), {}, {.threads = 3, .max_samples = 16},
                {.batching = {.max_ids = 7}});
  std::vector<int64_t> ids(100);
  std::vector<float> x(ids.size());
  std::vector<float> expected;
  std::iota(x.begin(), x.end(), 0.0F);
  for (size_t i = 0; i < ids.size(); ++i)
    expected.push_back(4 * static_cast<float>((ids[i] = static_cast<int64_t>(i % 7)) + 1) + x[i]);
  EXPECT_EQ(served.ranker.Score(Samples(ids, x)), expected);
  EXPECT_THAT(served.loader.AwaitRuns(),
              testing::AllOf(testing::SizeIs(7), testing::Each(testing::Le(16))));

  std::iota(expected.begin(), expected.end(), 12.0F);
  EXPECT_EQ(served.ranker.Score(Samples({2}, x)), expected);
}

TEST_P(Scores, TakeAVeryLongBag) {
  Served served(backend(), SumPlusX());
  Request request = Bag(std::vector<int64_t>(100'000, 0));
  request.dense = {X({1, 2})};
  EXPECT_THAT(served.ranker.Score(request), ElementsAre(400'001, 400'002));
}

class ScoreRequests : public testing::Test {
 protected:
  const std::unique_ptr<Backend> cpu_ = NewCpuBackend({});
};

TEST_F(ScoreRequests, AreScoredByTheShardThatTookThem) {
  const std::unique_ptr<Backend> other = NewCpuBackend({});
  GatedLoader here(*cpu_);
  GatedLoader there(*other);
  TestModel model{.tables = {{.name = "a", .settings = {.sharding = Sharding::kRow}}},
                  .graph = SumPlusX().Bytes(),
                  .dense_loader = &here};
  TestModel peer = model;
  peer.dense_loader = &there;
  TestCluster cluster({{{cpu_.get()}, model}, {{other.get()}, peer}});
  TestRanker ranker(cluster[0]);
  EXPECT_THAT(ranker.Score(Samples({0, 1, 8, 9})), ElementsAre(4, 8, 36, 40));
  EXPECT_THAT(ranker.Score(Samples({9}, {0, 1})), ElementsAre(40, 41));
  EXPECT_GT(cluster.calls_to(1), 0);
  EXPECT_THAT(there.AwaitRuns(), ElementsAre());
}

TEST_F(ScoreRequests, WithABadDenseInputAreRefusedWithItsNameAndBothShapes) {
  Served served(*cpu_, SumPlusX());
  const auto refusal = [&](std::vector<Dense> dense) {
    Request request = Samples({1, 2, 3});
    request.dense = std::move(dense);
    return served.ranker.Refusal(request);
  };
  const auto is = [](const auto&... parts) { return IsError(Code::kInvalidArgument, parts...); };
  const std::string twelve(12, 0);
  EXPECT_THAT(refusal({}), is("'x' is missing", "float32 [-1, 1]"));
  EXPECT_THAT(refusal({X({0}), {"y", {3}, twelve}}), is("'y'", "[3]", "'x' as float32 [-1, 1]"));
  EXPECT_THAT(refusal({X({0}), {"a", {3}, twelve}}), is("unknown dense input 'a'"));
  EXPECT_THAT(refusal({X({0}), X({0})}), is("'x' is given twice"));
  EXPECT_THAT(refusal({X({0, 0})}), is("'x'", "[2, 1]", "[3, 1]"));
  EXPECT_THAT(refusal({{"x", {3}, twelve}}), is("'x'", "[3]", "[-1, 1]"));
  EXPECT_THAT(refusal({{"x", {1, 3}, twelve}}), is("'x'", "[1, 3]", "[-1, 1]"));
  EXPECT_THAT(refusal({{"x", {-1, 1}, twelve}}), is("'x'", "[-1, 1]"));
  EXPECT_THAT(refusal({{"x", {3, 1}, twelve, kInt32}}), is("'x'", "int32 [3, 1]", "float32"));
  EXPECT_THAT(refusal({{"x", {3, 1}, "short"}}), is("'x'", "5 bytes"));
  EXPECT_THAT(refusal({{"x", {int64_t{1} << 62, 1}, ""}}), is("'x'", "0 bytes"));
  EXPECT_THAT(served.loader.AwaitRuns(), ElementsAre());
  EXPECT_EQ(served.engine.engine().in_flight_bytes(), 0);
}

TEST_F(ScoreRequests, NeedEachFeatureInTheShapeThatTheGraphTakes) {
  Graph graph;
  Echo(graph, "a", {"n", 4});
  Echo(graph, "seq", {"n", "length", 2});
  Served served(*cpu_, Echo(graph, "mask", {"n", "length"}, kBool), ThreeTables());
  const auto refusal = [&](Request request, std::string mask = {1, 0}) {
    request.dense = {{"mask", {1, std::ssize(mask)}, mask, kBool}};
    return served.ranker.Refusal(request);
  };
  const auto is = [](const auto&... parts) { return IsError(Code::kInvalidArgument, parts...); };
  const Request good{{"a", "seq"}, {}, {0, 0, 2, 2}, {1, 2, 3, 4}};
  EXPECT_EQ(refusal(good), absl::OkStatus());
  EXPECT_THAT(refusal(good, {1, 0, 1}), is("'mask'", "[2, 3]", "[2, 2]", "'seq'"));
  EXPECT_THAT(refusal(good, {1, 2}), is("'mask'", "neither 0 nor 1"));
  EXPECT_THAT(refusal(Bag({1})), is("'seq' is missing"));
  EXPECT_THAT(refusal({{"a", "seq"}, {}, {0, 0, 3, 1}, {1, 2, 3, 4}}), is("'seq'", "one length"));
  EXPECT_THAT(refusal({{"a", "seq"}, {2, 3}, {0, 0, 0, 0, 0}}),
              is("'seq' has 3 bags", "'a' has 2"));
}

TEST_F(ScoreRequests, MayHaveARowForEachIdWhichIsOneForEachSampleInBagsOfOne) {
  Graph graph;
  Echo(graph, "seq", {"n", 2});
  Served served(*cpu_, Echo(graph, "x", {"n", 1}), ThreeTables());
  const auto send = [&](std::vector<uint32_t> lengths, std::vector<int64_t> ids,
                        const std::vector<float>& x) {
    return served.ranker.Send({.features = {"seq"},
                               .lengths = std::move(lengths),
                               .ids = std::move(ids),
                               .dense = {X(x)}});
  };
  EXPECT_THAT(send({3, 0}, {0, 1, 2}, {7, 8, 9})->scores(1), ElementsAre(7, 8, 9));
  EXPECT_THAT(send({1, 1}, {0, 1}, {7})->scores(1), ElementsAre(7, 7));
  EXPECT_THAT(send({1}, {4}, {7, 8})->scores(0), ElementsAre(5, 5, 5, 5));
  EXPECT_THAT(send({3, 0}, {0, 1, 2}, {7, 8})->status(), IsError(Code::kInvalidArgument, "[3, 1]"));
}

TEST_F(ScoreRequests, OfNoSamplesGetTheShapesThatTheGraphWouldGive) {
  Graph graph;
  Echo(graph, "a", {"n", 4});
  Echo(graph, "wide", {"n", "k"});
  Request request = Samples({});
  request.dense = {{"wide", {0, 7}}};
  EXPECT_THAT(Served(*cpu_, graph).ranker.Send(request)->outcome().reply.scores.at(1).shape,
              ElementsAre(0, 7));
  graph.Node("Shape", {"wide"}, "sizes").Output("sizes", {"rank"}, kInt64);
  EXPECT_THAT(Served(*cpu_, graph).ranker.Send(request)->outcome().reply.scores.at(2).shape,
              ElementsAre(2));
}

TEST_F(ScoreRequests, OfNoBagsHaveTheLengthThatADenseInputHas) {
  Graph graph;
  Echo(graph, "seq", {"n", "length", 2});
  Served served(*cpu_, Echo(graph, "ages", {"n", "length"}), ThreeTables());
  const auto ticket = served.ranker.Send({.features = {"seq"}, .dense = {{"ages", {0, 3}}}});
  EXPECT_THAT(ticket->outcome().reply.scores.at(0).shape, ElementsAre(0, 3, 2));
}

TEST_F(ScoreRequests, DoNotRepeatAnInputOfFixedSize) {
  Graph graph;
  Echo(graph, "b", {1, 2});
  Echo(graph, "scale", {});
  Served served(*cpu_, Echo(graph, "a", {"n", 4}), ThreeTables());
  Request request{.features = {"a", "b"},
                  .batch_sizes = {2, 1},
                  .lengths = {0, 0, 1},
                  .ids = {6},
                  .dense = {{"scale", {}, BytesOf(std::vector{3.0F})}}};
  EXPECT_THAT(served.ranker.Send(request)->scores(0), ElementsAre(7, 7));
  EXPECT_THAT(served.ranker.Send(request)->scores(1), ElementsAre(3));
  request.batch_sizes = {1, 2};
  EXPECT_THAT(served.ranker.Refusal(request),
              IsError(Code::kInvalidArgument, "'b'", "[2, 2]", "[1, 2]"));
}

TEST_F(ScoreRequests, CannotBeMadeHugeByRepetition) {
  Graph graph;
  Echo(graph, "a", {"n", 4});
  Echo(graph, "wide", {"n", "width"});
  Served served(*cpu_, Echo(graph, "tall", {"n", "other"}));
  for (const int64_t samples : {int64_t{1} << 20, int64_t{1} << 45}) {
    Request request = Bag({0});
    request.dense = {{"wide", {1, 1024}, std::string(4096, 0)}, {"tall", {samples, 0}}};
    EXPECT_THAT(served.ranker.Refusal(request), IsError(Code::kResourceExhausted));
  }
}

TEST_F(ScoreRequests, ToAModelThatCannotScoreSayWhy) {
  TestEngine engine(*cpu_, {{"plain"}, {.name = "unloaded", .graph = SumPlusX().Bytes()}});
  TestRanker ranker(engine);
  Request request = Samples({1});
  request.model = "plain";
  EXPECT_THAT(ranker.Refusal(request), IsError(Code::kFailedPrecondition, "no dense half"));
  request.model = "unloaded";
  EXPECT_THAT(ranker.Refusal(request), IsError(Code::kFailedPrecondition, "lookups alone"));
  EXPECT_THAT(engine.Send(request)->rows(), ElementsAre(2));
}

}  // namespace
}  // namespace hotrow::test
