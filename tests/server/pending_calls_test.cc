#include "server/limits/pending_calls.h"

#include <chrono>

#include "gtest/gtest.h"
#include "tests/support/fake_clock.h"

namespace hotrow::test {
namespace {

TEST(PendingCalls, StayAtTheLimitForAsLongAsCallsAreTaken) {
  FakeClock clock;
  PendingCalls calls(2, clock);
  EXPECT_TRUE(calls.Admit());
  for (int round = 0; round < 5; ++round) {
    EXPECT_TRUE(calls.Admit());
    EXPECT_FALSE(calls.Admit());
    clock.Advance(std::chrono::milliseconds(900));
    EXPECT_FALSE(calls.Admit());
    calls.OnTaken();
  }
}

TEST(PendingCalls, ThoseThatAreNeverTakenAreForgotten) {
  FakeClock clock;
  PendingCalls calls(2, clock);
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(calls.Admit());
    EXPECT_TRUE(calls.Admit());
    EXPECT_FALSE(calls.Admit());
    clock.Advance(std::chrono::seconds(1));
  }
}

}  // namespace
}  // namespace hotrow::test
