// How requests for scores share runs, wait, expire and are shed.

#include "tests/scoring/scoring.h"
#include "tests/support/gated_backend.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using Tickets = std::vector<std::unique_ptr<Ticket>>;

class Queue : public testing::Test {
 protected:
  // Returns a request whose run waits at the gate, so that later ones queue up.
  static std::unique_ptr<Ticket> Stall(Served& served, Request request = Samples({0}),
                                       std::optional<Duration> timeout = {}) {
    const size_t runs = served.loader.AwaitRuns().size();
    served.loader.SetClosed(true);
    auto ticket = served.ranker.Send(std::move(request), timeout);
    served.loader.AwaitRuns(runs + 1);
    return ticket;
  }

  GatedBackend backend_;  // It runs lookups on the sender's thread.
};

TEST_F(Queue, JoinsRequestsToAGraphOfIndependentSamples) {
  Served served(backend_, SumPlusX().Independent(), {}, {.max_samples = 6});
  const auto first = Stall(served);
  const auto a = served.ranker.Send(Samples({1, 2}, {1}));
  const auto b = served.ranker.Send(Samples({3}, {1, 2, 3}));
  const auto none = served.ranker.Send(Samples({}));
  const auto c = served.ranker.Send(Samples({4, 5}));
  served.loader.SetClosed(false);
  EXPECT_THAT(a->scores(), ElementsAre(9, 13));
  EXPECT_THAT(b->scores(), ElementsAre(17, 18, 19));
  EXPECT_THAT(none->scores(), ElementsAre());
  EXPECT_THAT(c->scores(), ElementsAre(20, 24));
  EXPECT_THAT(served.loader.AwaitRuns(), ElementsAre(1, 5, 2));
}

TEST_F(Queue, RunsAnyOtherGraphOneWholeRequestAtATime) {
  const Graph listwise = Graph()
                             .Input("a", {"n", 4})
                             .Input("x", {"n", 1})
                             .Node("Softmax", {"x"}, "output", {{"axis", 0}})
                             .Output("output", {"n", 1});
  Served served(backend_, listwise, {}, {.max_samples = 3});
  const auto first = Stall(served);
  const auto a = served.ranker.Send(Samples({1}));
  const auto b = served.ranker.Send(Samples({1, 2}));
  const auto c = served.ranker.Send(Samples({1, 2, 3, 4}));
  served.loader.SetClosed(false);
  EXPECT_THAT(a->scores(), ElementsAre(1));
  EXPECT_THAT(b->scores(), ElementsAre(0.5, 0.5));
  EXPECT_THAT(c->scores(), ElementsAre(0.25, 0.25, 0.25, 0.25));
  EXPECT_THAT(served.loader.AwaitRuns(), ElementsAre(1, 1, 2, 4));
}

TEST_F(Queue, JoinsOnlyRequestsWhoseOtherSizesAreEqual) {
  const Graph graph = Graph()
                          .Input("seq", {"n", "length", 2})
                          .Node("Identity", {"seq"}, "output")
                          .Output("output", {"n", "length", 2})
                          .Independent();
  Served served(backend_, graph, ThreeTables());
  const auto first = Stall(served, {{"seq"}, {}, {1}, {0}});
  const auto a = served.ranker.Send({{"seq"}, {}, {2}, {0, 1}});
  const auto other = served.ranker.Send({{"seq"}, {}, {1, 1, 1}, {2, 3, 4}});
  const auto b = served.ranker.Send({{"seq"}, {}, {2}, {5, 6}});
  served.loader.SetClosed(false);
  EXPECT_THAT(a->scores(), ElementsAre(1, 1, 2, 2));
  EXPECT_THAT(other->scores(), ElementsAre(3, 3, 4, 4, 5, 5));
  EXPECT_THAT(b->scores(), ElementsAre(6, 6, 7, 7));
  EXPECT_THAT(served.loader.AwaitRuns(), ElementsAre(1, 2, 3));
}

TEST_F(Queue, FailsOnlyTheRequestThatTheGraphFailsOn) {
  const Graph graph = Graph()
                          .Input("a", {"n", 4})
                          .Input("by", {"n"}, ElementType::kInt64)
                          .Integers("twelve", {12})
                          .Node("Div", {"twelve", "by"}, "part")
                          .Node("Cast", {"part"}, "output", {{"to", 1}})
                          .Output("output", {"n"})
                          .Independent();
  Served served(backend_, graph);
  const auto dividing_by = [](int64_t by) {
    Request request = Bag({0});
    request.dense = {{"by", {1}, BytesOf(std::vector{by}), ElementType::kInt64}};
    return request;
  };
  const auto first = Stall(served, dividing_by(1));
  const auto a = served.ranker.Send(dividing_by(2));
  const auto bad = served.ranker.Send(dividing_by(0));
  const auto b = served.ranker.Send(dividing_by(3));
  served.loader.SetClosed(false);
  EXPECT_THAT(a->scores(), ElementsAre(6));
  EXPECT_THAT(bad->status(), IsError(Code::kInvalidArgument, "division by zero"));
  EXPECT_THAT(b->scores(), ElementsAre(4));
}

TEST_F(Queue, LetsASmallRequestInBetweenALargeOnesRuns) {
  Served served(backend_, SumPlusX().Independent(), {}, {.max_samples = 4});
  const auto first = Stall(served);
  const auto large = served.ranker.Send(Samples(std::vector<int64_t>(12)));
  const auto small = served.ranker.Send(Samples({1}));
  served.loader.SetClosed(false);
  Must(large->status());
  EXPECT_THAT(served.loader.AwaitRuns(), ElementsAre(1, 4, 1, 4, 4));
}

TEST_F(Queue, FinishesOneLargeRequestBeforeTheNext) {
  Served served(backend_, SumPlusX().Independent(), {}, {.max_samples = 4});
  const auto first = Stall(served);
  const auto a = served.ranker.Send(Samples(std::vector<int64_t>(8)));
  const auto b = served.ranker.Send(Samples(std::vector<int64_t>(9)));
  served.loader.SetClosed(false);
  Must(b->status());
  EXPECT_THAT(served.loader.AwaitRuns(), ElementsAre(1, 4, 4, 3, 3, 3));
}

TEST_F(Queue, SurvivesADivisionThatOverflows) {
  for (const char* op : {"Div", "Mod"}) {
    Graph graph = SumPlusX();
    graph.Input("p", {"n"}, ElementType::kInt64).Input("q", {"n"}, ElementType::kInt64);
    Served served(backend_,
                  graph.Node(op, {"p", "q"}, "r").Output("r", {"n"}, ElementType::kInt64));
    const auto divide = [&](int64_t p, int64_t q) {
      Request request = Samples({0});
      request.dense.push_back({"p", {1}, BytesOf(std::vector{p}), ElementType::kInt64});
      request.dense.push_back({"q", {1}, BytesOf(std::vector{q}), ElementType::kInt64});
      return served.ranker.Refusal(request);
    };
    [[maybe_unused]] const absl::Status overflow = divide(INT64_MIN, -1);
#ifdef __x86_64__  // Other CPUs wrap around.
    EXPECT_THAT(overflow, IsError(Code::kInvalidArgument, "overflowed"));
#endif
    EXPECT_EQ(divide(INT64_MIN, 2), absl::OkStatus());
  }
}

TEST_F(Queue, HoldsUpNoLookup) {
  Served served(backend_, SumPlusX());
  const auto stalled = Stall(served);
  EXPECT_THAT(served.engine.Send(Bag({2}))->rows(), ElementsAre(3));
  EXPECT_FALSE(stalled->ended());
  served.loader.SetClosed(false);
}

TEST_F(Queue, FailsAnExpiredRequestOnTimeAndStopsItsRun) {
  Served served(backend_, SumPlusX());
  const auto running = Stall(served, Samples({0}), 20ms);
  const auto waiting = served.ranker.Send(Samples({1}), 10ms);
  served.engine.clock().Advance(10ms);
  EXPECT_THAT(waiting->status(), IsError(Code::kDeadlineExceeded, "in the queue"));
  EXPECT_FALSE(running->ended());
  served.engine.clock().Advance(10ms);
  EXPECT_THAT(running->status(), IsError(Code::kDeadlineExceeded, "while the dense half ran"));
  EXPECT_THAT(served.loader.AwaitRuns(), ElementsAre(1));
  EXPECT_EQ(served.engine.engine().in_flight_bytes(), 0);
}

TEST_F(Queue, DropsACancelledRequestAndStopsItsRun) {
  Served served(backend_, SumPlusX());
  const auto running = Stall(served);
  const auto waiting = served.ranker.Send(Samples({1}));
  waiting->Cancel();
  running->Cancel();
  EXPECT_THAT(running->status(), IsError(Code::kCancelled));
  EXPECT_THAT(waiting->status(), IsError(Code::kCancelled));
  EXPECT_THAT(served.loader.AwaitRuns(), ElementsAre(1));
}

TEST_F(Queue, ShedsWhatItHasNoRoomForWithoutALookup) {
  Served served(backend_, SumPlusX(), {}, {.max_queued_requests = 2});
  Tickets accepted;
  accepted.push_back(Stall(served));
  for (int i = 0; i < 2; ++i) accepted.push_back(served.ranker.Send(Samples({1})));
  EXPECT_TRUE(IsOverloaded(served.ranker.Refusal(Samples({1}))));
  EXPECT_EQ(backend_.batches().size(), 3);
  served.loader.SetClosed(false);
  for (const auto& ticket : accepted) EXPECT_EQ(ticket->status(), absl::OkStatus());
}

TEST_F(Queue, LooksUpOnlyTheRowsThatItWillSoonNeed) {
  Served served(backend_, SumPlusX(), {}, {.max_samples = 2});
  Tickets tickets;
  tickets.push_back(Stall(served));
  for (int64_t id = 0; id < 5; ++id) tickets.push_back(served.ranker.Send(Samples({id, id})));
  EXPECT_EQ(backend_.batches().size(), 2);
  const size_t bytes = served.engine.engine().in_flight_bytes();
  const auto invalid = served.ranker.Send(Samples({99}));
  const auto expiring = served.ranker.Send(Samples({1}), 1ms);
  EXPECT_GT(served.engine.engine().in_flight_bytes(), bytes);
  served.engine.clock().Advance(1ms);
  EXPECT_THAT(expiring->status(), IsError(Code::kDeadlineExceeded));

  served.loader.SetClosed(false);
  EXPECT_THAT(invalid->status(), IsError(Code::kInvalidArgument, "99"));
  EXPECT_THAT(tickets.back()->scores(), ElementsAre(20, 20));
  EXPECT_EQ(tickets.back()->outcome().times->queue, 1ms);
}

TEST_F(Queue, ShedsWhatWouldWaitForOverHalfOfItsTime) {
  Served served(backend_, SumPlusX().Independent(), {}, {.max_samples = 1});
  for (int run = 0; run < 8; ++run) {
    const auto timed = Stall(served);
    const auto backlog = served.ranker.Send(Samples({1}));
    served.engine.clock().Advance(1ms);
    served.loader.SetClosed(false);
    Must(backlog->status());
    EXPECT_EQ(timed->outcome().times->dense, 1ms);
  }

  const Request large = Samples(std::vector<int64_t>(10));
  Tickets accepted;
  accepted.push_back(Stall(served));
  for (int i = 0; i < 5; ++i) accepted.push_back(served.ranker.Send(large));
  EXPECT_THAT(served.ranker.Send(large, 90ms)->status(), IsError(Code::kUnavailable, "about 50"));
  accepted.push_back(served.ranker.Send(large, 110ms));
  served.loader.SetClosed(false);
  for (const auto& ticket : accepted) EXPECT_EQ(ticket->status(), absl::OkStatus());
}

TEST_F(Queue, LooksUpInShortBatchesSoThatOtherLookupsGetTurns) {
  Served served(backend_, SumPlusX(), {}, {}, {.batching = {.max_ids = 80}});
  Request request = Samples(std::vector<int64_t>(30));
  request.ids[0] = 1;  // Equal bags would be looked up once.
  Must(served.engine.Send(request)->status());
  EXPECT_EQ(backend_.batches().size(), 1);
  Must(served.ranker.Refusal(request));
  EXPECT_EQ(backend_.batches().size(), 1 + 3);
}

TEST(CpuPacer, HoldsTheProcessJustUnderItsLimit) {
  CpuPacer pacer(0.5);
  TimePoint now(1h);
  Duration cpu{};
  EXPECT_EQ(pacer.PauseAt(now += 1ms, cpu += 1ms), 0ms);
  const TimePoint start = now;
  for (int run = 0; run < 450; ++run) {
    now += 2ms;
    now += pacer.PauseAt(now, cpu += 2ms);
  }
  EXPECT_NEAR(Seconds(now - start), 2, 0.01);
  EXPECT_EQ(pacer.PauseAt(now += 1s, cpu += 10s), 20ms);
  EXPECT_EQ(pacer.PauseAt(now += 1s, cpu += 2ms), 0ms);
}

// Its output compares every sample with every other.
Graph AllPairs(bool returns_them) {
  Graph graph = Graph()
                    .Input("a", {"n", 4})
                    .Input("x", {"n", 1})
                    .Node("Transpose", {"a"}, "t")
                    .Node("MatMul", {"a", "t"}, "pairs");
  return returns_them ? graph.Output("pairs", {"n", "n"})
                      : graph.Node("ReduceMax", {"pairs"}, "max").Output("max", {1, 1});
}

TEST_F(Queue, KeepsAGraphsOwnTensorsWithinTheMemoryBudget) {
  Served served(backend_, AllPairs(false), {}, {}, {.limits = {.max_in_flight_size = 8 * kMiB}});
  EXPECT_THAT(served.ranker.Refusal(Samples(std::vector<int64_t>(2000))),
              IsError(Code::kResourceExhausted, "dense half's tensors", "max_in_flight_size"));
  for (int i = 0; i < 3; ++i)
    EXPECT_THAT(served.ranker.Score(Samples(std::vector<int64_t>(1000))), ElementsAre(4));
}

TEST_F(Queue, CountsAndLimitsScoresThatOutgrowTheirRequest) {
  Served served(backend_, AllPairs(true), {}, {}, {.limits = {.max_response_size = kMiB}});
  auto ticket = served.ranker.Send(Samples(std::vector<int64_t>(500)));
  Must(ticket->status());
  EXPECT_EQ(served.engine.engine().in_flight_bytes(), 500 * 500 * 4);
  ticket = served.ranker.Send(Samples(std::vector<int64_t>(600)));
  EXPECT_THAT(ticket->status(), IsError(Code::kResourceExhausted, "max_response_size"));
  EXPECT_EQ(served.engine.engine().in_flight_bytes(), 0);
}

}  // namespace
}  // namespace hotrow::test
