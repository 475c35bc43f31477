// Several shards and devices, through the whole engine.

#include <array>
#include <thread>

#include "backends/device.h"
#include "tests/engine/world.h"
#include "tests/support/gated_backend.h"
#include "tests/support/test_cluster.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

class ShardingProperty : public testing::TestWithParam<const char*> {
 protected:
  ShardingProperty() {
    while (devices_.size() < 9) {
      devices_.push_back(Must(OpenBackend({.device = Must(ParseDevice(GetParam())),
                                           .threads = 2,
                                           .plugin_folder = BuildFolder()})));
    }
  }

  // Each has from one to three devices of its own.
  std::vector<TestCluster::Shard> NewShards(size_t count, const TestModel& model, Random& random) {
    std::vector<TestCluster::Shard> shards(count, {.model = model});
    size_t next = 0;
    for (TestCluster::Shard& shard : shards) {
      shard.backends.resize(random.Between(1, count == 4 ? 2 : 3));
      for (Backend*& backend : shard.backends) backend = devices_[next++].get();
    }
    return shards;
  }

  TestModel Spread(TestModel model, Random& random) const {
    model.packed = devices_[0]->serves_from_files();
    model.cache = {{.share = random.Pick({0.1, 1.0})}, random.Any<cache::Policy>()};
    for (TableOptions& table : model.tables) {
      table.settings.sharding = random.Any<Sharding>();
      const bool needs_ram = model.packed && table.settings.sharding == Sharding::kColumn &&
                             IsInteger(*table.precision);
      if (!needs_ram) table.settings.placement = random.Any<Placement>();
    }
    return model;
  }

  std::vector<std::unique_ptr<Backend>> devices_;
};

TEST_P(ShardingProperty, EveryShardingGivesTheUnshardedAnswersAtEveryEntry) {
  for (uint64_t seed = 0; seed < 80; ++seed) {
    Random random(seed);
    const World world(random);
    const size_t count = 1 + seed % 4;
    TestCluster cluster(NewShards(count, Spread(world.model(), random), random),
                        {.batching = {.max_ids = random.Pick<size_t>({5, 1000})}});
    for (size_t i = 0; i < 4; ++i) {
      const Request request = world.NewRequest(random);
      const auto first = cluster[i % count].Send(request);
      ASSERT_TRUE(world.Check(request, *first)) << "seed " << seed;
      ASSERT_EQ(AllBytes(*cluster[i % count].Send(request)), AllBytes(*first)) << "seed " << seed;
    }
  }
}

TEST_P(ShardingProperty, SharingCallsChangesNoBit) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Random random(seed);
    const World world(random);
    TestCluster cluster(NewShards(2 + seed % 2, Spread(world.model(), random), random));
    std::vector<Request> requests(5);
    std::vector<std::unique_ptr<Ticket>> tickets;
    tickets.reserve(requests.size());
    for (Request& request : requests) {
      request = world.NewRequest(random);
      tickets.push_back(cluster[0].Enqueue(request));
    }
    cluster[0].engine().Dispatch();
    for (size_t i = 0; i < requests.size(); ++i) {
      ASSERT_TRUE(world.Check(requests[i], *tickets[i])) << "seed " << seed;
      ASSERT_EQ(AllBytes(*cluster[0].Send(requests[i])), AllBytes(*tickets[i])) << "seed " << seed;
    }
  }
}

TEST_P(ShardingProperty, SaturatedShardsThatCallEachOtherAllAnswer) {
  Random seeds(11);
  const World world(seeds);
  TestModel model = world.model();
  for (TableOptions& table : model.tables) table.settings.sharding = Sharding::kRow;
  TestCluster cluster(NewShards(3, model, seeds),
                      {.batching = {.max_ids = 4, .max_queued_requests = 2}});
  std::atomic<size_t> answered = 0;
  const auto call = [&](uint64_t seed) {
    Random random(seed);
    for (int i = 0; i < 40; ++i) {
      const Request request = world.NewRequest(random);
      const auto ticket = cluster[seed % 3].Send(request);
      const bool fickle = random.OneIn(4);
      if (fickle) ticket->Cancel();
      if (IsOverloaded(ticket->status()) || (fickle && absl::IsCancelled(ticket->status())))
        continue;
      ASSERT_TRUE(world.Check(request, *ticket));
      ++answered;
    }
  };
  {
    std::vector<std::jthread> callers;
    for (uint64_t seed = 0; seed < 9; ++seed) callers.emplace_back(call, seed);
  }
  EXPECT_GT(answered, 0);
  for (size_t shard = 0; shard < 3; ++shard) cluster[shard].engine().Drain();
  for (size_t shard = 0; shard < 3; ++shard)
    EXPECT_EQ(cluster[shard].engine().in_flight_bytes(), 0);
}

INSTANTIATE_TEST_SUITE_P(, ShardingProperty, testing::Values("cpu", "emulator32", "emulator64"),
                         [](const auto& each) { return each.param; });

class Shards : public testing::Test {
 protected:
  static TestModel ByRow() {
    return {.tables = {{.name = "a", .settings = {.sharding = Sharding::kRow}}}};
  }

  TestCluster Cluster(const std::vector<TestModel>& models, const EngineOptions& options = {}) {
    std::vector<TestCluster::Shard> shards;
    shards.reserve(models.size());
    for (const TestModel& model : models) shards.push_back({{&backends_[shards.size()]}, model});
    return TestCluster(shards, options);
  }

  std::array<GatedBackend, 4> backends_;
};

TEST_F(Shards, AMeanIsDividedOnceByTheFullLength) {
  TestModel model = ByRow();
  model.tables[0].settings.pooling = Pooling::kMean;
  TestCluster cluster = Cluster({model, model});
  EXPECT_THAT(cluster[0].Send(Bag({0, 1, 9}))->rows(), ElementsAre(testing::FloatEq(13.0F / 3)));
  EXPECT_THAT(cluster[1].Send(Bag({1, -1, -1, 9}))->rows(), ElementsAre(6));
}

TEST_F(Shards, SumsAndMeansMix) {
  const TestModel model{
      .tensors = {CountingMatrix("a", 10, 1)},
      .tables = {{.name = "sum",
                  .tensor = "a",
                  .settings = {.features = {"a"}, .sharding = Sharding::kRow}},
                 {.name = "mean",
                  .tensor = "a",
                  .settings = {
                      .features = {"a"}, .pooling = Pooling::kMean, .sharding = Sharding::kRow}}}};
  EXPECT_THAT(Cluster({model, model})[0].Send(Bag({0, 9}))->values(), ElementsAre(11, 5.5));
}

TEST_F(Shards, QuantisedRowsAreTheSameOnOneToFourShardsEvenIfOneIsEmpty) {
  Random random(1);
  for (const uint32_t rows : {3, 5, 10}) {
    Request request{
        .features = {"a"}, .lengths = std::vector(rows, 1U), .ids = std::vector<int64_t>(rows)};
    std::iota(request.ids.begin(), request.ids.end(), 0);
    Request weighted = request;
    weighted.weights.assign(rows, 0.3F);
    TestModel model{.tensors = {RandomMatrix("a", rows, 6, random)},
                    .tables = {{.name = "a", .precision = Precision::kInt8}}};
    for (const Request& each : {request, weighted}) {
      const std::vector<float> unsharded = Cluster({model})[0].Send(each)->values();
      for (const Sharding sharding : {Sharding::kTable, Sharding::kRow, Sharding::kColumn}) {
        model.tables[0].settings.sharding = sharding;
        for (size_t count = 1; count <= 4; ++count) {
          EXPECT_EQ(Cluster(std::vector(count, model))[count - 1].Send(each)->values(), unsharded);
        }
      }
    }
  }
}

TEST_F(Shards, OnlyTheShardsThatHoldARowAreAskedAndOneThatIsDownIsNamed) {
  TestCluster cluster = Cluster(std::vector(3, ByRow()));
  cluster.Reroute(2, TestCluster::kNowhere);
  EXPECT_THAT(cluster[0].Send(Bag({0, 1, -1, 4}))->rows(), ElementsAre(8));
  EXPECT_EQ(cluster.calls_to(1), 1);
  EXPECT_EQ(cluster.calls_to(2), 0);
  EXPECT_THAT(cluster[0].Send(Bag({0, 1, 2}))->status(),
              IsError(Code::kUnavailable, "shard 2 (target): it is down"));
  EXPECT_EQ(cluster[0].engine().in_flight_bytes(), 0);
}

TEST_F(Shards, APeerGetsTheCallersDeadlineLessAMarginAndItsCancellation) {
  TestCluster cluster = Cluster({ByRow(), ByRow()});
  backends_[1].Close();
  const auto stall = cluster[1].Send(Bag({1}));
  const auto hurried = cluster[0].Send(Bag({0, 1}), 50ms);
  const auto fickle = cluster[0].Send(Bag({0, 1}));
  fickle->Cancel();
  cluster[1].clock().Advance(44ms);
  EXPECT_FALSE(hurried->ended());
  cluster[1].clock().Advance(1ms);
  EXPECT_THAT(hurried->status(), IsError(Code::kDeadlineExceeded, "shard 1"));
  backends_[1].Open();
  EXPECT_THAT(fickle->status(), IsError(Code::kCancelled));
  EXPECT_EQ(backends_[1].batches().size(), 1);
}

TEST_F(Shards, PartsShareACallOnlyIfTheirDeadlinesAreClose) {
  TestCluster cluster = Cluster({ByRow(), ByRow()});
  backends_[1].Close();
  const auto stall = cluster[1].Send(Bag({1}));
  const std::array tickets = {cluster[0].Enqueue(Bag({1}), 1000ms),
                              cluster[0].Enqueue(Bag({3}), 50ms),
                              cluster[0].Enqueue(Bag({5}), 1010ms)};
  cluster[0].engine().Dispatch();
  EXPECT_EQ(cluster.calls_to(1), 2);
  cluster[1].clock().Advance(50ms);
  backends_[1].Open();
  EXPECT_THAT(tickets[0]->rows(), ElementsAre(2));
  EXPECT_THAT(tickets[1]->status(), IsError(Code::kDeadlineExceeded, "shard 1"));
  EXPECT_THAT(tickets[2]->rows(), ElementsAre(6));
}

TEST_F(Shards, ASharedCallIsCancelledOnlyOnceAllOfItsPartsAre) {
  for (const bool both : {false, true}) {
    TestCluster cluster = Cluster({ByRow(), ByRow()});
    backends_[1].Close();
    const auto stall = cluster[1].Send(Bag({1}));
    const std::array tickets = {cluster[0].Enqueue(Bag({1})), cluster[0].Enqueue(Bag({3}))};
    cluster[0].engine().Dispatch();
    tickets[0]->Cancel();
    if (both) tickets[1]->Cancel();
    backends_[1].Open();
    EXPECT_EQ(tickets[1]->status().code(), both ? Code::kCancelled : Code::kOk);
  }
}

TEST_F(Shards, APartThatFailsDoesNotFailThoseThatSharedItsCall) {
  TestModel model = ByRow();
  model.tensors.push_back(CountingMatrix("b"));
  model.tables.push_back({.name = "b", .settings = {.sharding = Sharding::kRow}});
  TestCluster cluster = Cluster({model, model});
  backends_[1].BreakTable(1);
  const std::array tickets = {
      cluster[0].Enqueue({.features = {"b"}, .lengths = {2}, .ids = {0, 1}}),
      cluster[0].Enqueue(Bag({3}))};
  cluster[0].engine().Dispatch();
  EXPECT_THAT(tickets[0]->status(), IsError(Code::kInternal, "shard 1", "broken table"));
  EXPECT_THAT(tickets[1]->rows(), ElementsAre(4));
  EXPECT_EQ(cluster.calls_to(1), 3);
}

TEST_F(Shards, AShardThatIsFullOfClientsStillTakesItsPeersCalls) {
  TestCluster cluster = Cluster({ByRow(), ByRow()}, {.batching = {.max_queued_requests = 1}});
  backends_[1].Close();
  const std::array own = {cluster[1].Send(Bag({1})), cluster[1].Send(Bag({1})),
                          cluster[1].Send(Bag({1}))};
  const std::array theirs = {cluster[0].Send(Bag({3})), cluster[0].Send(Bag({3}))};
  backends_[1].Open();
  EXPECT_TRUE(IsOverloaded(own[2]->status()));
  EXPECT_THAT(theirs[0]->rows(), ElementsAre(4));
  EXPECT_TRUE(IsOverloaded(theirs[1]->status()));
}

TEST_F(Shards, AMismatchIsRefusedByNameButTuningMayDiffer) {
  const auto status_with = [&](const TestModel& other) {
    return Cluster({ByRow(), other})[0].Send(Bag({1}))->status();
  };
  TestModel other = ByRow();
  other.tables[0].settings.placement = Placement::kCached;
  Must(status_with(other));
  other.tensors[0].bytes[77] ^= 1;
  EXPECT_THAT(status_with(other), IsError(Code::kFailedPrecondition, "shard 1",
                                          "version 1 of model 'm'", "checkpoints differ"));
  other.tensors = ByRow().tensors;
  other.tables[0].settings.pooling = Pooling::kMean;
  EXPECT_THAT(status_with(other), IsError(Code::kFailedPrecondition, "plans differ"));
  other.name = "n";
  EXPECT_THAT(status_with(other), IsError(Code::kFailedPrecondition, "unknown model 'm'"));

  TestCluster cluster = Cluster(std::vector(3, ByRow()));
  cluster.Reroute(1, 2);
  EXPECT_THAT(cluster[0].Send(Bag({1}))->status(),
              IsError(Code::kFailedPrecondition, "shard 1", "--shard 2"));
}

TEST_F(Shards, ACpuRefusesColumnsOfIntegerRowsThatStayInTheirFile) {
  const TestModel model{
      .tables = {{.name = "a",
                  .settings = {.placement = Placement::kCached, .sharding = Sharding::kColumn},
                  .precision = Precision::kInt4}},
      .packed = true};
  EXPECT_THAT(LoadModel(PlanOf(model), {backends_.data()}, {}, {0, 2}).status(),
              IsError(Code::kFailedPrecondition, "'a'", "sharding: row"));
}

TEST_F(Shards, TheCachesOfSeveralDevicesAreReportedAsOne) {
  TestModel model = ByRow();
  model.tables[0].settings.placement = Placement::kCached;
  TestEngine engine({&backends_[0], &backends_[1]}, {model}, {}, {}, nullptr);
  Must(engine.Send(Bag({0, 1}))->status());
  Must(engine.Send(Bag({0, 0, 0, 3}))->status());
  const cache::Report report = *engine.Snapshot().cache;
  EXPECT_THAT(*report.tables[0], testing::FieldsAre(3, 3));
  EXPECT_DOUBLE_EQ(report.hit_ratio, 0.5);
}

}  // namespace
}  // namespace hotrow::test
