// Random models and requests, through the whole engine, against the float64 reference.

#include <thread>

#include "tests/engine/world.h"
#include "tests/support/devices.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

class EngineProperty : public DeviceTest {};

TEST_P(EngineProperty, AnswersAreRightAndTheSameHoweverTheyAreBatched) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const World world(random);
    std::vector<Request> requests(6);
    std::vector<std::vector<std::string>> answers;
    {
      TestEngine plain(backend(), {world.model()});
      for (Request& request : requests) {
        request = world.NewRequest(random);
        const auto alone = plain.Send(request);
        ASSERT_TRUE(world.Check(request, *alone)) << "seed " << seed;
        answers.push_back(AllBytes(*alone));
      }
    }
    TestEngine cramped(backend(), {world.model()},
                       {.batching = {.max_ids = random.Pick<size_t>({1, 7, 30, 1000}),
                                     .max_output_size = random.Pick<size_t>({500, kMiB})}});
    std::vector<std::unique_ptr<Ticket>> tickets;
    tickets.reserve(requests.size());
    for (const Request& request : requests) tickets.push_back(cramped.Enqueue(request));
    cramped.engine().Dispatch();
    for (size_t i = 0; i < requests.size(); ++i) {
      ASSERT_EQ(AllBytes(*tickets[i]), answers[i]) << "seed " << seed;
    }
  }
}

TEST_P(EngineProperty, LongBagsAreRightAndTheSameHoweverTheyAreCut) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    Random random(seed);
    const World world(random, {Pooling::kSum, Pooling::kMean});
    const Request request = world.NewRequest(random, 4 * kMinSegmentRows);
    TestEngine whole(backend(), {world.model()}, {.batching = {.max_ids = SIZE_MAX / 2}});
    const auto answer = whole.Send(request);
    ASSERT_TRUE(world.Check(request, *answer)) << "seed " << seed;
    TestEngine cramped(backend(), {world.model()}, {.batching = {.max_ids = 1}});
    ASSERT_EQ(AllBytes(*cramped.Send(request)), AllBytes(*answer)) << "seed " << seed;
  }
}

TEST_P(EngineProperty, ManyCallersWithDeadlinesAndCancellationsEachGetOneOutcome) {
  Random seeds(7);
  const World world(seeds);
  TestEngine engine(backend(), {world.model()}, {.batching = {.max_ids = 16}});
  const auto call = [&](uint64_t seed) {
    Random random(seed);
    for (int i = 0; i < 100; ++i) {
      const Request request = world.NewRequest(random);
      const bool hurried = random.OneIn(4);
      const bool fickle = random.OneIn(4);
      const auto ticket = engine.Send(request, std::chrono::milliseconds(hurried ? 1 : 1'000'000));
      if (fickle) ticket->Cancel();
      engine.clock().Advance(std::chrono::milliseconds(1));
      const Code code = ticket->status().code();
      if ((hurried && code == Code::kDeadlineExceeded) || (fickle && code == Code::kCancelled)) {
        continue;
      }
      if (hurried && code == Code::kUnavailable) {
        ASSERT_THAT(ticket->status(), IsError(code, "over half of the time to its deadline"));
        continue;
      }
      ASSERT_EQ(code, Code::kOk) << ticket->status();
      ASSERT_TRUE(world.Check(request, *ticket));
    }
  };
  {
    std::vector<std::jthread> callers;
    for (uint64_t seed = 0; seed < 6; ++seed) callers.emplace_back(call, seed);
  }
  engine.engine().Drain();
  EXPECT_EQ(engine.engine().in_flight_bytes(), 0);
}

INSTANTIATE_TEST_SUITE_P(, EngineProperty, testing::ValuesIn(AllDevices()), DeviceTest::NameOf);

}  // namespace
}  // namespace hotrow::test
