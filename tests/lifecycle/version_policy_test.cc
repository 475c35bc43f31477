#include "lifecycle/version_policy.h"

#include "lifecycle/backoff.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;

// Takes the policy's actions until there is none, as "+7" for a load and "-7" for an unload.
std::string ActionsFor(std::vector<VersionStatus> versions, const VersionOptions& options = {}) {
  std::string actions;
  while (const std::optional<VersionAction> action = NextAction(versions, options)) {
    VersionStatus& version = *std::ranges::find(versions, action->number, &VersionStatus::number);
    version.loaded = action->kind == VersionAction::kLoad;
    version.outdated = false;
    actions += fmt::format("{}{}", version.loaded ? '+' : '-', version.number);
    if (actions.size() > 100) return "no end";
  }
  return actions;
}

VersionStatus Loaded(uint64_t number) { return {.number = number, .loaded = true}; }
VersionStatus Withdrawn(uint64_t number) {
  return {.number = number, .published = false, .loaded = true};
}

TEST(VersionPolicy, LoadsTheNewestFirstAndUnloadsOnlyAfterwards) {
  EXPECT_EQ(ActionsFor({{3}, {2}, {1}}), "+3+2");
  EXPECT_EQ(ActionsFor({{4}, {3}, Loaded(2), Loaded(1)}), "+4-1+3-2");
  EXPECT_EQ(ActionsFor({{2}, Loaded(1)}, {.keep = 1}), "+2-1");
}

TEST(VersionPolicy, LoadsThePreferredVersionBeforeAnyOtherAndNeverUnloadsIt) {
  EXPECT_EQ(ActionsFor({{3}, {2}, {1}}, {.keep = 1, .default_version = 1}), "+1+3");
  EXPECT_EQ(ActionsFor({Withdrawn(5), {4}}, {.keep = 1, .default_version = 5}), "+4");
}

TEST(VersionPolicy, PassesOverAVersionThatIsBlocked) {
  EXPECT_EQ(ActionsFor({{.number = 3, .blocked = true}, {2}, {1}}), "+2+1");
}

TEST(VersionPolicy, RollsBackAtOnceButKeepsTheLastVersionUntilThereIsAnother) {
  EXPECT_EQ(ActionsFor({Withdrawn(3), Loaded(2), {1}}), "-3+1");
  EXPECT_EQ(ActionsFor({Withdrawn(3), Withdrawn(2)}), "");
  EXPECT_EQ(ActionsFor({Withdrawn(3), {1}}), "+1-3");
}

TEST(VersionPolicy, LoadsARepublishedVersionAgain) {
  EXPECT_EQ(ActionsFor({{.number = 2, .loaded = true, .outdated = true}, Loaded(1)}), "+2");
}

TEST(Backoff, DoublesFromASecondToAMinuteAndWaitsAsLongAsASlowAttemptTook) {
  Backoff backoff;
  const TimePoint now(1h);
  EXPECT_TRUE(backoff.IsDue(now));
  for (const Duration delay : {1s, 2s, 4s, 8s, 16s, 32s, 60s, 60s}) {
    backoff.RecordFailure(now, now);
    EXPECT_FALSE(backoff.IsDue(now + delay - 1ns));
    EXPECT_TRUE(backoff.IsDue(now + delay));
  }
  backoff.RecordFailure(now - 10min, now);
  EXPECT_FALSE(backoff.IsDue(now + 9min));
}

}  // namespace
}  // namespace hotrow::test
