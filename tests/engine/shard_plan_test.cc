#include "engine/sharding/shard_plan.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "engine/sharding/buckets.h"
#include "gmock/gmock.h"
#include "loadtest/workload/dlrm.h"
#include "tests/support/random.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

TableShape Shape(uint64_t bytes, double expected_ids = 1, Sharding sharding = Sharding::kAuto) {
  return {CeilDiv(bytes, 64), {Precision::kFp32, 16}, sharding, expected_ids};
}

std::vector<Sharding> ShardingsOf(const ShardPlan& plan) {
  std::vector<Sharding> shardings;
  for (const ShardPlan::Table& table : plan.tables()) shardings.push_back(table.sharding);
  return shardings;
}

// The most of the model that any rank holds.
double FullestShare(std::span<const TableShape> tables, size_t ranks) {
  const ShardPlan plan(tables, ranks);
  uint64_t total = 0;
  uint64_t most = 0;
  for (const TableShape& table : tables) total += table.bytes();
  for (size_t rank = 0; rank < ranks; ++rank) {
    uint64_t bytes = 0;
    for (const auto& [table, slice] : plan.HeldBy(rank))
      bytes += slice.rows * tables[table].format.stride();
    most = std::max(most, bytes);
  }
  return static_cast<double>(most) / static_cast<double>(total);
}

TEST(ShardPlan, ReplicatesTheTinySplitsTheHugeAndKeepsTheRestWhole) {
  const std::vector tables = {Shape(kKiB), Shape(100 * kGiB), Shape(5 * kGiB), Shape(5 * kGiB)};
  const ShardPlan plan(tables, 2);
  EXPECT_THAT(ShardingsOf(plan), ElementsAre(Sharding::kReplicated, Sharding::kRow,
                                             Sharding::kTable, Sharding::kTable));
  EXPECT_NE(plan.tables()[2].parts[0].rank, plan.tables()[3].parts[0].rank);
  EXPECT_THAT(ShardingsOf(ShardPlan(tables, 1)), testing::Each(Sharding::kTable));
}

TEST(ShardPlan, SplitsNoMoreTablesThanBalanceNeeds) {
  for (const auto& [count, split] : {std::pair(8, 0), {5, 1}, {6, 2}, {41, 0}}) {
    EXPECT_EQ(std::ranges::count(ShardingsOf(ShardPlan(std::vector(count, Shape(kGiB)), 4)),
                                 Sharding::kRow),
              split);
  }
}

TEST(ShardPlan, KeepsBusyTablesApart) {
  const ShardPlan plan(std::vector{Shape(kGiB, 100), Shape(kGiB), Shape(kGiB, 100), Shape(kGiB)},
                       2);
  EXPECT_NE(plan.tables()[0].parts[0].rank, plan.tables()[2].parts[0].rank);
}

TEST(ShardPlan, BalancesResidentTablesWhateverElseAPlaceHolds) {
  std::vector tables(3, Shape(10 * kGiB));
  for (TableShape& table : tables) table.tier = Tier::kSlow;
  tables.resize(11, Shape(kGiB));
  const ShardPlan plan(tables, 4);
  for (size_t rank = 0; rank < 4; ++rank) {
    EXPECT_EQ(std::ranges::count_if(plan.HeldBy(rank),
                                    [](const HeldSlice& each) { return each.table >= 3; }),
              2);
  }
}

TEST(ShardPlan, ObeysTheConfigAndPlansTheRestAroundIt) {
  const ShardPlan plan(std::vector{Shape(kGiB), Shape(9 * kGiB, 1, Sharding::kTable),
                                   Shape(kKiB, 1, Sharding::kColumn)},
                       2);
  EXPECT_THAT(ShardingsOf(plan),
              ElementsAre(Sharding::kTable, Sharding::kTable, Sharding::kColumn));
  EXPECT_NE(plan.tables()[0].parts[0].rank, plan.tables()[1].parts[0].rank);
}

TEST(ShardPlan, NoneOfFourPlacesHoldsOver30PerCentOfALargeModel) {
  std::vector<TableShape> tables;
  for (const auto& [rows, bag] : loadtest::kDlrmTables) {
    tables.push_back({rows, {Precision::kInt8, loadtest::kDlrmDim}, Sharding::kAuto, double(bag)});
  }
  EXPECT_LE(FullestShare(tables, 4), 0.3);
  Random random(1);
  for (int trial = 0; trial < 500; ++trial) {
    tables = {Shape(100 * kMiB)};
    for (size_t more = random.Below(60); more > 0; --more) {
      const auto bytes = static_cast<uint64_t>(std::exp2(26 + 14 * random.Unit()));
      const auto expected_ids = static_cast<double>(random.Below(100));
      tables.push_back(Shape(bytes, expected_ids));
    }
    ASSERT_LE(FullestShare(tables, 4), 0.3) << "trial " << trial;
  }
}

TEST(ShardPlan, RowsAreDealtInTurnSoThatHotLowIdsSpread) {
  // Zipf's law, with id 0 the hottest.
  std::vector<int64_t> ids;
  for (int64_t id = 0; id < 10'000; ++id) ids.insert(ids.end(), 10'000 / (id + 1), id);
  const Buckets buckets({.operation = Operation::kGather, .rows = ids}, 4);
  for (const Buckets::Bucket& bucket : buckets.parts) EXPECT_LT(bucket.rows.size(), ids.size() / 3);

  const ShardPlan plan(std::vector(2, Shape(kGiB, 1, Sharding::kRow)), 4);
  EXPECT_NE(plan.tables()[0].parts[0].rank, plan.tables()[1].parts[0].rank);
}

}  // namespace
}  // namespace hotrow::test
