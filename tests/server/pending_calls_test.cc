#include "server/limits/pending_calls.h"

#include "gtest/gtest.h"

namespace hotrow::test {
namespace {

int Fill(PendingCalls& calls) {
  int admitted = 0;
  while (calls.Admit()) ++admitted;
  return admitted;
}

TEST(PendingCalls, StayAtTheLimitForAsLongAsCallsAreTaken) {
  PendingCalls calls(10);
  EXPECT_EQ(Fill(calls), 10);
  for (int second = 0; second < 5; ++second) {
    calls.OnTaken();
    calls.ForgetDropped();
    EXPECT_EQ(Fill(calls), 1);
  }
}

TEST(PendingCalls, ThoseThatAreNeverTakenAreForgotten) {
  PendingCalls calls(10);
  Fill(calls);
  calls.ForgetDropped();
  EXPECT_EQ(Fill(calls), 10);
}

TEST(PendingCalls, DroppedOnesDoNotAddUpOnABusyServer) {
  PendingCalls calls(10);
  for (int second = 0; second < 50; ++second) {
    calls.Admit();
    calls.Admit();
    calls.OnTaken();
    calls.ForgetDropped();
  }
  EXPECT_EQ(Fill(calls), 10);
}

}  // namespace
}  // namespace hotrow::test
