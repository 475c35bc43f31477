// Raw ids, through the whole engine.

#include <array>

#include "tests/support/devices.h"
#include "tests/support/gated_backend.h"
#include "tests/support/matchers.h"
#include "tests/support/test_cluster.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using testing::FloatEq;

TestModel Mapped(IdMapping mapping, const std::vector<int64_t>& ids, TableOptions table = {}) {
  table.name = "a";
  table.settings.id_map = mapping;
  if (NeedsTensor(mapping)) table.id_tensor = "ids";
  return {.tensors = {CountingMatrix("a", 5), {{"ids", "I64", {ids.size()}}, BytesOf(ids)}},
          .tables = {table}};
}

class IdMaps : public DeviceTest {};

TEST_P(IdMaps, EachWorksWithEveryPlacementAndShardingAndSurvivesPacking) {
  struct Case {
    IdMapping mapping;
    std::vector<int64_t> tensor;
    std::vector<int64_t> ids;
    std::vector<float> rows;
  };
  const std::vector<Case> cases = {
      {IdMapping::kModulo, {}, {7, -1, -2, INT64_MIN, INT64_MAX}, {3, 0, 4, 3, 3}},
      {IdMapping::kKeys,
       {INT64_MIN, kNoKey, 0, 1LL << 40, kNoKey},
       {0, -1, 1LL << 40, INT64_MIN, 1, kNoKey},
       {3, 0, 4, 1, 5, 5}},
      {IdMapping::kRemap, {2, -1, 0, 2, 1, 3}, {0, 1, 2, 5, -1, 6, -2}, {3, 0, 1, 4, 0, 5, 5}}};
  for (const Case& each : cases) {
    for (const Placement placement :
         {Placement::kResident, Placement::kMapped, Placement::kCached}) {
      for (const Sharding sharding : {Sharding::kTable, Sharding::kRow, Sharding::kColumn}) {
        TestModel model = Mapped(each.mapping, each.tensor,
                                 {.settings = {.pooling = Pooling::kNone,
                                               .unknown_ids = UnknownIds::kLastRow,
                                               .placement = placement,
                                               .sharding = sharding}});
        model.packed = sharding == Sharding::kRow;
        // One request at a time, so the shards can share a device.
        TestCluster cluster({{{&backend()}, model}, {{&backend()}, model}});
        EXPECT_EQ(cluster[1].Send(Bag(each.ids))->rows(), each.rows);
      }
    }
  }
}

TEST_P(IdMaps, APrunedIdAddsNothingCountsInAMeanAndIsNeitherHitNorMiss) {
  for (const auto& [pooling, answer] :
       {std::pair(Pooling::kSum, 4.0F), {Pooling::kMean, 4.0F / 3}}) {
    TestEngine engine(
        backend(), {Mapped(IdMapping::kRemap, {2, -1, 0},
                           {.settings = {.pooling = pooling, .placement = Placement::kCached}})});
    for (int i = 0; i < 2; ++i)
      EXPECT_THAT(engine.Send(Bag({0, 1, 2}))->rows(), ElementsAre(FloatEq(answer)));
    EXPECT_THAT(*engine.Snapshot().cache->tables[0], testing::FieldsAre(2, 2));
  }
}

INSTANTIATE_TEST_SUITE_P(, IdMaps, testing::ValuesIn(AllDevices()), DeviceTest::NameOf);

TEST(IdMap, AnUnknownKeyIsRefusedAndCounted) {
  GatedBackend backend;
  TestEngine engine(backend, {Mapped(IdMapping::kKeys, {10, 11, 12, 13, 14})});
  EXPECT_THAT(engine.Send(Bag({10, 3, 4}))->status(),
              IsError(Code::kInvalidArgument, "id 3, at position 1, is not a key of table 'a'"));
  EXPECT_EQ(engine.Snapshot().tables[0].unknown_ids, 2);
}

TEST(IdMap, ABadTensorIsRefusedWithThePlace) {
  GatedBackend backend;
  const auto load = [&](IdMapping mapping, const std::vector<int64_t>& ids) {
    return LoadModel(PlanOf(Mapped(mapping, ids)), {&backend}, {}).status();
  };
  EXPECT_THAT(load(IdMapping::kKeys, {1, 2, -1, 4, 5}),
              IsError(Code::kInvalidArgument, "'ids'", "row 2 has the key -1"));
  EXPECT_THAT(load(IdMapping::kKeys, {1, 2, 3, 2, 5}),
              IsError(Code::kInvalidArgument, "rows 1 and 3"));
  EXPECT_THAT(load(IdMapping::kRemap, {0, 5}),
              IsError(Code::kInvalidArgument, "id 1 is mapped to row 5"));

  const auto refuses = [](const TestModel& model, const char* why) {
    EXPECT_THAT([&] { PlanOf(model); },
                testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr(why)));
  };
  refuses(Mapped(IdMapping::kKeys, {1, 2}), "2 keys, but the table has 5 rows");
  refuses({.tables = {{.name = "a", .settings = {.id_map = IdMapping::kKeys}}}},
          "needs an id_tensor");
  refuses({.tables = {{.name = "a", .id_tensor = "a"}}}, "takes no id_tensor");
  refuses({.tables = {{.name = "a", .settings = {.id_map = IdMapping::kRemap}, .id_tensor = "a"}}},
          "is F32 [10, 4]");
}

TEST(IdMap, ShardsWithDifferentKeysRefuseEachOther) {
  std::array<GatedBackend, 2> backends;
  const TableOptions by_row{.settings = {.sharding = Sharding::kRow}};
  TestCluster cluster({{{&backends[0]}, Mapped(IdMapping::kKeys, {1, 2, 3, 4, 5}, by_row)},
                       {{&backends[1]}, Mapped(IdMapping::kKeys, {1, 2, 3, 5, 4}, by_row)}});
  EXPECT_THAT(cluster[0].Send(Bag({1, 2, 3, 4, 5}))->status(),
              IsError(Code::kFailedPrecondition, "checkpoints differ"));
}

}  // namespace
}  // namespace hotrow::test
