// What is shed, and who is served, when there is more work than room.

#include <atomic>
#include <latch>
#include <thread>

#include "tests/support/gated_backend.h"
#include "tests/support/matchers.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;

class Overload : public testing::Test {
 protected:
  TestEngine TwoModels(const EngineOptions& options) {
    return TestEngine(backend_, {{.name = "busy"}, {.name = "quiet"}}, options);
  }

  static Request For(const char* model, size_t ids = 1) {
    Request request = Bag(std::vector<int64_t>(ids));
    request.model = model;
    return request;
  }

  // Sends until one is refused, and returns that.
  absl::Status Flood(TestEngine& engine, const Request& request,
                     std::optional<Duration> timeout = {}) {
    while (tickets_.size() < 1000 &&
           !tickets_.emplace_back(engine.Send(request, timeout))->ended()) {
    }
    return tickets_.back()->ended() ? tickets_.back()->status() : absl::OkStatus();
  }

  GatedBackend backend_;
  std::vector<std::unique_ptr<Ticket>> tickets_;
};

TEST_F(Overload, ABusyModelLeavesAnotherRoomAndEveryOtherBatch) {
  for (const EngineOptions& options :
       {EngineOptions{{.max_ids = 100, .max_queued_requests = 20}},
        EngineOptions{{.max_ids = 100}, {.max_in_flight_size = 16 * kKiB}}}) {
    TestEngine engine = TwoModels(options);
    backend_.Close();
    EXPECT_TRUE(IsOverloaded(Flood(engine, For("busy", 100))));
    const auto quiet = engine.Send(For("quiet", 100));
    backend_.ReleaseOne();
    backend_.ReleaseOne();
    EXPECT_TRUE(quiet->ended());
    EXPECT_FALSE(tickets_[1]->ended());
    backend_.Open();
    Must(quiet->status());
    tickets_.clear();
  }
}

TEST_F(Overload, ARequestThatWouldWaitTooLongIsRefusedAtOnce) {
  TestEngine engine = TwoModels({{.max_ids = 1}});
  backend_.Close();
  for (int batch = 0; batch < 2; ++batch) {
    const auto timed = engine.Send(For("busy"));
    engine.clock().Advance(10ms);
    backend_.ReleaseOne();
  }

  EXPECT_THAT(Flood(engine, For("busy"), 190ms),
              IsError(Code::kUnavailable, "would wait about 100 ms"));
  EXPECT_EQ(tickets_.size(), 1 + 9 + 1);
  const auto patient = engine.Send(For("busy"), 1s);
  backend_.Open();
  Must(patient->status());
  tickets_.clear();
}

TEST_F(Overload, ARequestIsRefusedUnreadOnlyIfNoModelHasRoom) {
  for (const size_t models : {1, 2}) {
    const std::vector<TestModel> both = {{.name = "busy"}, {.name = "quiet"}};
    TestEngine test(backend_, {both.begin(), both.begin() + models}, {{.max_ids = 1}});
    Engine& engine = test.engine();
    backend_.Close();
    for (int batch = 0; batch < 2; ++batch) {
      const auto timed = test.Send(For("busy"));
      test.clock().Advance(10ms);
      backend_.ReleaseOne();
    }
    EXPECT_EQ(engine.BacklogInOverload(), 0ms);
    EXPECT_TRUE(IsOverloaded(Flood(test, For("busy"), 190ms)));
    EXPECT_NEAR(Seconds(engine.BacklogInOverload()), 0.09, 1e-6);
    EXPECT_EQ(engine.RefuseUnread(test.clock().Now() + 190ms).has_value(), models == 1);
    EXPECT_FALSE(engine.RefuseUnread(test.clock().Now() + 1s).has_value());
    test.clock().Advance(50ms);
    EXPECT_EQ(engine.BacklogInOverload(), 0ms);
    backend_.Open();
    tickets_.clear();
  }
}

TEST_F(Overload, TheRowNumbersOfMappedIdsCountAgainstTheLimit) {
  constexpr size_t kIds = 1000;
  TestModel model;
  for (const char* name : {"t0", "t1", "t2"}) {
    model.tables.push_back({.name = name,
                            .tensor = "a",
                            .settings = {.features = {"a"}, .id_map = IdMapping::kModulo}});
  }
  TestEngine engine(backend_, {model}, {{}, {.max_in_flight_size = 3 * 8 * kIds}});
  EXPECT_THAT(engine.Send(Bag(std::vector<int64_t>(kIds, 99)))->status(),
              IsError(Code::kResourceExhausted, "row numbers", "max_in_flight_size"));
  Must(engine.Send(Bag(std::vector<int64_t>(kIds, 9)))->status());  // These are rows already.
  Must(engine.Send(Bag(std::vector<int64_t>(kIds / 2, 99)))->status());
}

TEST_F(Overload, ChangingOneModelsRowsWaitsForNoOtherAndHoldsUpNone) {
  TestEngine engine = TwoModels({});
  const auto quiet = engine.Snapshot(1).version;
  backend_.Close();
  const auto endless = engine.Send(For("busy"));
  engine.engine().BetweenBatches(quiet->devices[0], [&] {
    tickets_.push_back(engine.Send(For("quiet")));
    tickets_.push_back(engine.Send(For("busy")));
    backend_.Open();
    EXPECT_FALSE(tickets_[0]->ended());
    EXPECT_TRUE(tickets_[1]->ended());
  });
  Must(tickets_[0]->status());
  tickets_.clear();
}

TEST_F(Overload, AModelHasATurnBetweenTwoChangesOfItsRows) {
  TestEngine engine = TwoModels({});
  const auto quiet = engine.Snapshot(1).version;
  backend_.Close();
  tickets_.push_back(engine.Send(For("busy")));
  std::latch first_change(1);
  std::jthread changer([&] {
    engine.engine().BetweenBatches(quiet->devices[0], [&] {
      tickets_.push_back(engine.Send(For("quiet")));
      first_change.count_down();
    });
    engine.engine().BetweenBatches(quiet->devices[0], [&] { EXPECT_TRUE(tickets_[1]->ended()); });
  });
  first_change.wait();
  std::this_thread::sleep_for(20ms);  // Time for the second change to come too soon.
  backend_.Open();
  changer.join();
  tickets_.clear();
}

TEST_F(Overload, TheThreadThatChangesRowsRunsNoBatch) {
  TestEngine engine = TwoModels({});
  const auto quiet = engine.Snapshot(1).version;
  const std::array<std::string_view, 1> features = {"a"};
  const std::array<uint32_t, 1> lengths = {1};
  const std::array<int64_t, 1> ids = {0};
  std::promise<std::thread::id> answered_on;
  engine.engine().BetweenBatches(quiet->devices[0], [&] {
    engine.engine().Lookup(
        {.model = "quiet", .features = features, .lengths = lengths, .ids = ids}, kNever, {},
        [&](const Outcome&) { answered_on.set_value(std::this_thread::get_id()); });
  });
  EXPECT_NE(answered_on.get_future().get(), std::this_thread::get_id());
  engine.engine().Drain();
}

// The parts of one call to a shard all get the same error. The flag is relaxed, so only the error's
// count of references orders the reader before the thread that frees it.
TEST(Overloaded, IsReadOnOneThreadAndFreedOnAnother) {
  absl::Status error = Overloaded("the queue is full");
  std::atomic<bool> dropped = false;
  const std::jthread reader([&dropped, copy = error]() mutable {
    EXPECT_TRUE(IsOverloaded(copy));
    EXPECT_EQ(Message(copy), "the queue is full");
    copy = absl::OkStatus();
    dropped.store(true, std::memory_order_relaxed);
  });
  while (!dropped.load(std::memory_order_relaxed)) std::this_thread::yield();
  error = absl::OkStatus();
}

TEST(ThroughputEstimator, OneSmallBatchThatStallsChangesItLittle) {
  ThroughputEstimator throughput;
  for (int i = 0; i < 5000; ++i) throughput.Record(1000, 200us);
  throughput.Record(1000, 100ms);
  EXPECT_THAT(throughput.TimeFor(1000), testing::AllOf(testing::Gt(200us), testing::Lt(250us)));
}

TEST(ThroughputEstimator, ASlowFirstBatchDoesNotMakeAQueueLookLong) {
  ThroughputEstimator throughput;
  throughput.Record(1000, 62500us);
  EXPECT_EQ(throughput.TimeFor(100'000), 500ms);
  for (int i = 0; i < 15; ++i) throughput.Record(1000, 62500us);
  EXPECT_NEAR(Seconds(throughput.TimeFor(100'000)), 6.25, 1e-6);
}

}  // namespace
}  // namespace hotrow::test
