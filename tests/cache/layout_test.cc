#include "cache/layout.h"

#include <algorithm>
#include <map>

#include "tests/support/matchers.h"
#include "tests/support/random.h"

namespace hotrow::test {
namespace {

using cache::Geometry;
using cache::Layout;
using testing::ElementsAre;

TableSource Table(uint64_t rows, uint64_t dim, Placement placement = Placement::kCached) {
  return Must(
      TableSource::Create({"t", {{"t", "F32", {rows, dim}}}, {.placement = placement}}, {}));
}

std::vector<uint64_t> Slots(const std::vector<TableSource>& tables, cache::Size size) {
  std::vector<uint64_t> slots;
  for (const auto& size_class : Layout::For(tables, {size}).size_classes)
    slots.push_back(size_class.geometry.slots());
  return slots;
}

TEST(Geometry, ALocationNamesOneKeyHoweverLargeTheTable) {
  Random random(1);
  for (int i = 0; i < 2000; ++i) {
    const uint64_t keys = random.Between(1, uint64_t{1} << random.Between(1, 50));
    const Geometry geometry(keys, random.Below(uint64_t{1} << random.Between(1, 34)));
    for (const uint64_t key : {uint64_t{0}, random.Below(keys), keys - 1}) {
      const cache::KeyLocation location = geometry.Locate(key);
      ASSERT_NE(location.tag, 0);
      ASSERT_LE(location.first_slot + geometry.ways(), geometry.slots());
      ASSERT_EQ(geometry.KeyAt(location), key);
    }
  }
}

TEST(Geometry, NoStrideOfKeysPilesUpInOneSet) {
  const Geometry geometry(uint64_t{1} << 40, uint64_t{1024} * cache::kWays);
  for (const uint64_t stride : {1, 2, 1000, 1023, 1024, 1025, 4096, 1 << 20, 1'000'000}) {
    std::map<uint64_t, int> load;
    for (uint64_t i = 0; i < 4096; ++i) ++load[geometry.Locate(i * stride).first_slot];
    for (const auto& [set, keys] : load) ASSERT_LE(keys, 16) << stride;
  }
}

TEST(Layout, ATinyShareIsStillOneSet) {
  EXPECT_THAT(Slots({Table(1000, 4)}, {.share = 1e-6}), ElementsAre(16));
  EXPECT_THAT(Slots({Table(1000, 4)}, {.bytes = 1}), ElementsAre(16));
  EXPECT_THAT(Slots({Table(10, 4)}, {.share = 0.01}), ElementsAre(10));
}

TEST(Layout, OneThatFitsEveryRowIsNoLargerAndHasNoSets) {
  for (const cache::Size size : {cache::Size{.share = 1}, {.bytes = 1001 * 16}, {.bytes = kGiB}}) {
    const Layout layout = Layout::For(std::vector{Table(1001, 4)}, {size, cache::Policy::kTinyLfu});
    EXPECT_EQ(layout.slots(), 1001);
    EXPECT_TRUE(layout.size_classes[0].geometry.fits_every_key());
    EXPECT_FALSE(layout.size_classes[0].sketch);
  }
}

TEST(Layout, TablesOfOneStrideShareASizeClassAndNoSlotIsWidened) {
  const std::vector tables = {Table(1600, 4), Table(9, 4, Placement::kMapped), Table(1600, 128),
                              Table(1600, 3)};
  EXPECT_THAT(Slots(tables, {.share = 0.1}), ElementsAre(320, 160));
  for (const auto& [policy, per_slot] :
       {std::pair(cache::Policy::kLru, 8), {cache::Policy::kTinyLfu, 16}}) {
    const Layout layout = Layout::For(tables, {.policy = policy});
    EXPECT_EQ(layout.metadata_bytes, 480 * per_slot);
    EXPECT_EQ(layout.bytes - layout.metadata_bytes, 320 * 16 + 160 * 512 + kRowOverread);
  }
}

TEST(Layout, BytesAreDividedEquallyAmongTablesThatCanUseThem) {
  EXPECT_THAT(Slots({Table(1'000'000, 4), Table(1'000'000'000, 16), Table(8, 128)},
                    {.bytes = 4096 + 2 * 65'536}),
              ElementsAre(4096, 1024, 8));
}

}  // namespace
}  // namespace hotrow::test
