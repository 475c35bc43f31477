#include <array>
#include <numeric>
#include <thread>

#include "tests/lifecycle/managed_model.h"
#include "tests/support/devices.h"
#include "tests/support/gated_backend.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

constexpr std::array kPlacements = {Placement::kResident, Placement::kMapped, Placement::kCached};

ModelOptions Unpooled(Placement placement, double cache_share = 0.25) {
  return {
      .tables = {{.name = "a", .settings = {.pooling = Pooling::kNone, .placement = placement}}},
      .cache = {{{.share = cache_share}}}};
}

class DeltasOnDevice : public DeviceTest {};

TEST_P(DeltasOnDevice, ReachEveryCopyOfARowAndAreReplayedAtTheStart) {
  std::vector<int64_t> all(700);
  std::iota(all.begin(), all.end(), 0);
  for (const Placement placement : kPlacements) {
    for (const double share : {0.05, 1.0}) {
      const VersionsDir folder;
      folder.Publish(1, Filled(0, all.size(), 5));
      std::vector<float> expected(all.size());
      Random random(1);
      for (uint64_t delta = 1; delta <= 4;) {
        TestEngine engine(backend(), {{.tensors = {}}});
        ManagedModel model(engine, folder, Unpooled(placement, share));
        Must(model.Start());
        for (const uint64_t last = delta + 1; delta <= last; ++delta) {
          ASSERT_EQ(engine.Send(Bag(all))->rows(), expected);
          std::vector<int64_t> ids(delta == 2 ? 2000 : 50);
          for (int64_t& id : ids)
            expected[id = static_cast<int64_t>(random.Below(all.size()))] =
                static_cast<float>(delta);
          folder.AddDelta(1, delta, SetRows("a", ids, 5, static_cast<float>(delta)));
          model.Poll();
          const auto ticket = engine.Send(Bag(all));
          ASSERT_EQ(ticket->rows(), expected);
          EXPECT_THAT(ticket->outcome().reply.deltas, testing::FieldsAre(delta, delta));
        }
      }
      EXPECT_EQ(Must(ReadFile(folder.path() / "1/model.safetensors", kMiB)),
                Filled(0, all.size(), 5));
    }
  }
}

TEST_P(DeltasOnDevice, NoReaderSeesARowTornOrOlderThanItsReplySays) {
  std::vector<int64_t> all(40);
  std::iota(all.begin(), all.end(), 0);
  for (const Placement placement : kPlacements) {
    const VersionsDir folder;
    folder.Publish(1, Filled(0, all.size(), 128));
    TestEngine engine(backend(), {{.tensors = {}}});
    ManagedModel model(engine, folder, Unpooled(placement, 0.5));
    Must(model.Start());
    std::atomic<size_t> replies = 0;
    const auto read = [&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++replies) {
        const auto ticket = engine.Send(Bag(all));
        const auto [lowest, highest] = ticket->outcome().reply.deltas;
        EXPECT_THAT(ticket->rows(),
                    testing::Each(testing::AllOf(testing::Ge(lowest), testing::Le(highest))));
      }
    };
    const std::array readers = {std::jthread(read), std::jthread(read)};
    for (uint64_t delta = 1; delta <= 20; ++delta) {
      folder.AddDelta(1, delta, SetRows("a", all, 128, static_cast<float>(delta)));
      while (replies < delta) std::this_thread::yield();
      model.Poll();
    }
    EXPECT_EQ(model.snapshot().version->deltas->applied, 20);
  }
}

INSTANTIATE_TEST_SUITE_P(, DeltasOnDevice, testing::ValuesIn(AllDevices()), DeviceTest::NameOf);

class Deltas : public testing::Test {
 protected:
  Deltas() { folder_.Publish(1, Filled(0)); }

  static std::string LogOf(ManagedModel& model) {
    testing::internal::CaptureStderr();
    model.Poll();
    return testing::internal::GetCapturedStderr();
  }

  VersionsDir folder_;
  std::array<GatedBackend, 2> backends_;
  TestEngine engine_{{&backends_[0], &backends_[1]}, {{.tensors = {}}}, {}, {}, nullptr};
};

TEST_F(Deltas, ABadOrMissingOneChangesNothingAndHoldsBackTheRestUntilItIsMended) {
  ManagedModel model(engine_, folder_, {.defaults = {.precision = Precision::kFp16}});
  Must(model.Start());
  folder_.AddDelta(1, 2, SetRows("a", {2}, 4, 2));
  EXPECT_THAT(LogOf(model), testing::HasSubstr("missing, though delta 2"));
  for (const auto& [tensors, why] : std::vector<std::pair<std::vector<TestTensor>, std::string>>{
           {SetRows("a", {1, 10}, 4, 1), "id 10, at position 1"},
           {SetRows("a", {-1}, 4, 1), "id -1"},
           {SetRows("a", {1}, 3, 1), "not [1, 4]"},
           {SetRows("a", {1}, 4, NAN), "NaN"},
           {SetRows("b", {1}, 4, 1), "unknown table 'b'"},
           {{SetRows("a", {1}, 4, 1)[0]}, "has no rows"},
           {{CountingMatrix("a")}, "neither"}}) {
    folder_.AddDelta(1, 1, tensors);
    EXPECT_THAT(LogOf(model), testing::HasSubstr(why));
    EXPECT_EQ(LogOf(model), "");
    EXPECT_TRUE(model.snapshot().version->deltas->stuck);
    EXPECT_THAT(engine_.Send(Bag({1, 2}))->rows(), ElementsAre(0));
  }
  folder_.AddDelta(1, 1, SetRows("a", {1}, 4, 1));
  model.Poll();
  EXPECT_FALSE(model.snapshot().version->deltas->stuck);
  for (int device = 0; device < 2; ++device)
    EXPECT_THAT(engine_.Send(Bag({1, 2}))->rows(), ElementsAre(3));
}

TEST_F(Deltas, TheirIdsAreMappedAndTheLastOfARowCounts) {
  ManagedModel model(
      engine_, folder_,
      {.tables = {
           {.name = "a", .settings = {.sharding = Sharding::kRow, .id_map = IdMapping::kModulo}}}});
  Must(model.Start());
  folder_.AddDelta(1, 1, {SetRows("a", {13, 4, 3}, 4, 0)[0], CountingMatrix("a.rows", 3)});
  model.Poll();
  EXPECT_THAT(engine_.Send({.features = {"a"}, .lengths = {1, 1, 1}, .ids = {3, 4, 5}})->rows(),
              ElementsAre(3, 2, 0));
}

TEST_F(Deltas, ATableThatIsSplitByColumnRefusesThem) {
  ManagedModel model(engine_, folder_,
                     {.tables = {{.name = "a", .settings = {.sharding = Sharding::kColumn}}}});
  Must(model.Start());
  folder_.AddDelta(1, 1, SetRows("a", {1}, 4, 1));
  EXPECT_THAT(LogOf(model), testing::HasSubstr("split by column"));
}

TEST_F(Deltas, TheOverlayIsBoundedButARowMayChangeAnyNumberOfTimes) {
  ManagedModel model(
      engine_, folder_,
      {.tables = {{.name = "a",
                   .settings = {.placement = Placement::kMapped, .sharding = Sharding::kRow}}},
       .versions = {.overlay_size = 100}});
  Must(model.Start());
  for (const uint64_t delta : {1, 2, 3}) folder_.AddDelta(1, delta, SetRows("a", {0, 1}, 4, 1));
  folder_.AddDelta(1, 4, SetRows("a", {0, 2}, 4, 5));
  EXPECT_THAT(LogOf(model), testing::ContainsRegex("delta=4 .*versions.overlay_size.*hotrow pack"));
  EXPECT_THAT(engine_.Send(Bag({0, 1, 2}))->rows(), ElementsAre(2));
}

}  // namespace
}  // namespace hotrow::test
