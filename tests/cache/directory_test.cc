#include "cache/directory.h"

#include <algorithm>
#include <list>

#include "cache/host_batch.h"
#include "gtest/gtest.h"
#include "tests/support/random.h"

namespace hotrow::test {
namespace {

using cache::Claim;
using cache::KeyCounters;

// One set, and a batch for each lookup.
class OneSet {
 public:
  explicit OneSet(uint64_t time) : clock_(time) {}

  cache::Directory<cache::HostBatch> BeginBatch() {
    return {{.geometry = {1000, cache::kWays}, .ways = ways_.data()}, {&clock_, ++clock_}};
  }

  bool Hits(uint64_t row) {
    const auto directory = BeginBatch();
    if (directory.Probe(directory.Locate(row)) != cache::kNoSlot) return true;
    FinishLoading(directory.Admit(directory.Locate(row), clock_));
    return false;
  }

  void FinishLoading(Claim claim) { ways_.at(claim.slot) &= ~cache::Way::kLoading; }

 private:
  alignas(kCacheLine) std::array<uint64_t, cache::kWays> ways_{};
  std::atomic<uint64_t> clock_;
};

TEST(Directory, LruIsExactWithinASetEvenAsTheStampsWrap) {
  for (const uint64_t time : {uint64_t{0}, (uint64_t{1} << 31) - 500, (uint64_t{1} << 32) - 500}) {
    OneSet set(time);
    std::list<uint64_t> recent;
    Random random(1);
    for (int i = 0; i < 2000; ++i) {
      const uint64_t row = random.Below(24);
      ASSERT_EQ(set.Hits(row), recent.remove(row) > 0) << time << " + " << i;
      recent.push_front(row);
      if (recent.size() > cache::kWays) recent.pop_back();
    }
  }
}

TEST(Directory, ARowThatIsStillLoadingIsNotAHitAndIsNotClaimedTwice) {
  OneSet set(0);
  const auto first = set.BeginBatch();
  const auto second = set.BeginBatch();
  const cache::KeyLocation location = first.Locate(7);
  const Claim claim = first.Admit(location, 1);
  EXPECT_EQ(claim.kind, Claim::kVacant);
  EXPECT_EQ(second.Probe(location), cache::kNoSlot);
  EXPECT_EQ(second.Admit(location, 1).kind, Claim::kPresent);
  set.FinishLoading(claim);
  EXPECT_EQ(second.Probe(location), claim.slot);
}

TEST(Sketch, CountsUpToItsLimitAndHalvesWithEachWindow) {
  for (const int window : {0, 254}) {
    const auto in = [&](int windows_later) {
      return KeyCounters(7, static_cast<uint8_t>(window + windows_later));
    };
    uint64_t word = 0;
    for (uint32_t count = 0; count < 20; ++count) {
      EXPECT_EQ(in(0).Frequency(word), std::min(count, cache::kMaxFrequency));
      word = in(0).Incremented(word);
    }
    for (const auto& [later, frequency] :
         {std::pair(1, 7), {2, 3}, {3, 1}, {4, 0}, {200, 0}, {-1, 15}}) {
      EXPECT_EQ(in(later).Frequency(word), frequency);
      EXPECT_EQ(in(later).Frequency(in(later).Incremented(word)), std::min(frequency + 1, 15));
    }
  }
}

TEST(Sketch, KeysThatShareAWordAreNeverUndercounted) {
  Random random(1);
  std::array<uint32_t, 30> counts{};
  uint64_t word = 0;
  for (int i = 0; i < 200; ++i) {
    const auto key = static_cast<uint32_t>(random.Below(counts.size()));
    word = KeyCounters(key + 1, 9).Incremented(word);
    ++counts[key];
    for (uint32_t other = 0; other < counts.size(); ++other) {
      ASSERT_GE(KeyCounters(other + 1, 9).Frequency(word),
                std::min(counts[other], cache::kMaxFrequency));
    }
  }
}

}  // namespace
}  // namespace hotrow::test
