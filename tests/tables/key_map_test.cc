#include "tables/keys/key_map.h"

#include <map>
#include <vector>

#include "tables/slice.h"
#include "tests/support/matchers.h"
#include "tests/support/random.h"

namespace hotrow::test {
namespace {

void ExpectSame(const KeyMap& map, const std::map<int64_t, int64_t>& model,
                const std::vector<int64_t>& keys) {
  std::vector<int64_t> found = keys;
  map.FindAll(found);
  for (size_t i = 0; i < keys.size(); ++i) {
    const int64_t expected = model.contains(keys[i]) ? model.at(keys[i]) : KeyMap::kAbsent;
    ASSERT_EQ(found[i], expected) << keys[i];
    ASSERT_EQ(map.Find(keys[i]), expected) << keys[i];
  }
  std::map<int64_t, int64_t> listed;
  map.ForEach([&](int64_t key, int64_t row) { ASSERT_TRUE(listed.emplace(key, row).second); });
  ASSERT_EQ(listed, model);
  ASSERT_EQ(map.size(), model.size());
}

// The maps are kept full, so that keys pass several buckets, and wrap around the end.
TEST(KeyMap, AgreesWithAnOrdinaryMapAsKeysComeAndGo) {
  Random random(1);
  for (const uint64_t capacity : {0, 5, 11, 60, 1000}) {
    KeyMap map = Must(KeyMap::Create(capacity));
    std::vector<int64_t> keys = {0, -2, INT64_MIN, INT64_MAX - 1};
    while (keys.size() < 3 * map.capacity()) keys.push_back(std::ssize(keys) << 32);
    std::map<int64_t, int64_t> model;
    for (uint64_t step = 1; step <= 30'000; ++step) {
      const int64_t key = keys[random.Below(keys.size())];
      if (model.erase(key) > 0) {
        map.Erase(key);
      } else if (map.size() < map.capacity()) {
        const uint64_t row = step % 3 == 0 ? KeyMap::kMaxRows - step : step - 1;
        map.Insert(key, row);
        model[key] = static_cast<int64_t>(row);
      }
      while (step % 7 == 0 && map.size() < map.capacity()) {
        const int64_t more = keys[random.Below(keys.size())];
        if (model.emplace(more, 0).second) map.Insert(more, 0);
      }
      if (step % (capacity * 3 + 20) != 0) continue;
      ASSERT_NO_FATAL_FAILURE(ExpectSame(map, model, keys));
    }
    ExpectSame(Must(map.Resized(2 * capacity + 4)), model, keys);
  }
}

// Shards of different releases rely on these.
TEST(HashOfKey, NeverChanges) {
  EXPECT_EQ(HashOfKey(1), 0xB3B26A2E);
  EXPECT_EQ(HashOfKey(-12'345'678'901), 0x43176AA3);
}

TEST(HashOfKey, SpreadsRegularKeysEvenlyOverShardsAndTheirDevices) {
  for (const int64_t step : {1LL, 4LL, 12LL, 1000LL, 1LL << 32, 1LL << 48}) {
    std::vector<int> counts(12);
    for (int64_t i = 0; i < 12'000; ++i) {
      for (uint32_t part = 0; part < 12; ++part) {
        const Slice shard = Slice::Whole(1, 1, true).RowPart(part / 3, 4);
        counts[part] +=
            shard.Subslice(Slice::Whole(1, 1, true).RowPart(part % 3, 3)).Owns(i * step);
      }
    }
    EXPECT_THAT(counts, testing::Each(testing::AllOf(testing::Gt(870), testing::Lt(1130)))) << step;
  }
}

}  // namespace
}  // namespace hotrow::test
