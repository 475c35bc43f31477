#include "server/limits/idle_calls.h"

#include <deque>
#include <vector>

#include "gmock/gmock.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

TEST(IdleCalls, EvictsTheOldestButNeverTheNewest) {
  IdleCalls calls([] { return 3 * kCallBytes; });
  std::vector<int> evicted;
  std::deque<IdleCalls::Entry> entries;
  for (int i = 0; i < 6; ++i) entries.emplace_back([&evicted, i](auto) { evicted.push_back(i); });

  for (int i = 0; i < 3; ++i) EXPECT_FALSE(calls.Add(entries[i]));
  EXPECT_TRUE(calls.Remove(entries[0]));
  EXPECT_FALSE(calls.Add(entries[3]));
  EXPECT_TRUE(calls.Add(entries[4]));
  EXPECT_THAT(evicted, ElementsAre(1));
  EXPECT_FALSE(calls.Remove(entries[1]));

  EXPECT_TRUE(calls.Add(entries[5], 10 * kCallBytes));
  EXPECT_THAT(evicted, ElementsAre(1, 2, 3, 4));
  EXPECT_TRUE(calls.Remove(entries[5]));
}

TEST(IdleCalls, EvictsACallThatHasWaitedThroughTooManyTicks) {
  IdleCalls calls([] { return kGiB; });
  IdleCalls::Entry early([](auto cause) { EXPECT_EQ(cause, IdleCalls::Cause::kTimeout); });
  IdleCalls::Entry late([](auto) { FAIL(); });
  calls.Add(early);
  calls.Tick(1);
  calls.Add(late);
  calls.Tick(1);
  EXPECT_FALSE(calls.Remove(early));
  EXPECT_TRUE(calls.Remove(late));
}

}  // namespace
}  // namespace hotrow::test
