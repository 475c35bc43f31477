#include "tables/updates/log_view.h"

#include "base/status.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class LogRules : public testing::Test {
 protected:
  LogPosition Add(uint64_t number, LogPosition parent, uint64_t digest = 1) {
    const DeltaFile delta{number, parent, digest};
    log_.deltas.insert_or_assign(number, delta);
    log_.last = std::max(log_.last, number);
    return Must(Advance(parent, delta));
  }

  void AddSnapshot(LogPosition position) {
    log_.snapshots.insert(log_.snapshots.begin(), {.manifest = {.folded = {{kId, position}}}});
  }

  static std::vector<uint64_t> NumbersOf(const Route& route) {
    std::vector<uint64_t> numbers;
    for (const LogEntry& entry : route.entries) numbers.push_back(entry.position.delta);
    return numbers;
  }

  CatchUp From(LogPosition position) const { return log_.CatchUpFrom(position, position); }

  static constexpr uint64_t kId = 42;
  static constexpr LogPosition kBase{0, kId};
  LogView log_{kId};
};

TEST_F(LogRules, ADeltaMadeByHandFollowsWhateverIsBeforeIt) {
  const LogPosition first = Add(1, kBase);
  Add(2, {1});
  Add(3, Must(Advance(first, *log_.deltas.at(2))));
  EXPECT_THAT(NumbersOf(log_.RouteFrom(kBase)), ElementsAre(1, 2, 3));
  Add(2, {1}, 666);
  EXPECT_THAT(log_.RouteFrom(kBase).blocked, IsError(Incomplete.code, "delta 3", "other deltas"));
}

TEST_F(LogRules, AVersionKeepsWhatItHasWhileTheLogHasAGap) {
  const LogPosition second = Add(2, Add(1, kBase));
  Add(3, second);
  log_.deltas.erase(1);
  EXPECT_THAT(NumbersOf(From(kBase).route), IsEmpty());
  EXPECT_THAT(NumbersOf(From(second).route), ElementsAre(3));
  EXPECT_THAT(From(second).route.blocked, IsError(Incomplete.code, "delta 1 is missing"));
  EXPECT_FALSE(From(second).must_reload);
}

TEST_F(LogRules, ALaterDeltaWithdrawsThoseThatWereRemovedEvenIfTheyComeBack) {
  const LogPosition bad = Add(1, kBase, 666);
  log_.deltas.erase(1);
  EXPECT_FALSE(From(bad).must_reload);
  Add(2, kBase);
  for (int i = 0; i < 2; ++i, Add(1, kBase, 666)) {
    EXPECT_THAT(NumbersOf(From(kBase).route), ElementsAre(2));
    EXPECT_TRUE(From(bad).must_reload);
    EXPECT_THAT(NumbersOf(From(bad).route), IsEmpty());
  }
}

TEST_F(LogRules, ADeltaThatIsPartlyAppliedIsFinishedOnlyIfItIsTheSame) {
  const LogPosition begun = Add(1, {0});
  const LogPosition known = Must(Advance(kBase, *log_.deltas.at(1)));
  EXPECT_EQ(begun.history, 0);
  EXPECT_THAT(NumbersOf(log_.CatchUpFrom(kBase, known).route), ElementsAre(1));
  Add(1, {0}, 666);
  EXPECT_TRUE(log_.CatchUpFrom(kBase, known).must_reload);
}

TEST_F(LogRules, DeltasUnderASnapshotCountOnlyIfTheyLeadToIt) {
  const LogPosition first = Add(1, kBase);
  const LogPosition second = Add(2, first);
  AddSnapshot(second);
  Add(3, second);
  EXPECT_THAT(NumbersOf(From(first).route), ElementsAre(2, 3));
  Add(2, first, 666);
  EXPECT_THAT(NumbersOf(From(first).route), IsEmpty());
  EXPECT_TRUE(From(first).must_reload);
  EXPECT_THAT(NumbersOf(From(second).route), ElementsAre(3));
  Must(From(second).route.blocked);
}

}  // namespace
}  // namespace hotrow::test
