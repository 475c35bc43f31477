#include <array>
#include <numeric>
#include <thread>

#include "tests/lifecycle/managed_model.h"
#include "tests/support/devices.h"
#include "tests/support/gated_backend.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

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
    EXPECT_EQ(model.snapshot().version->deltas->applied(), 20);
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

TEST_F(Deltas, OneThatIsMissingOrCutShortHoldsBackTheRestUntilItIsWhole) {
  ManagedModel model(engine_, folder_);
  Must(model.Start());
  folder_.AddDelta(1, 2, SetRows("a", {2}, 4, 2));
  EXPECT_THAT(LogOf(model), testing::HasSubstr("delta 1 is missing"));
  const std::string whole = Safetensors(SetRows("a", {1}, 4, 1));
  for (const std::string& part :
       {whole.substr(0, 3), std::string(whole.size(), '\0'), whole.substr(0, whole.size() - 1)}) {
    folder_.Write("1/deltas/1.safetensors", part);
    EXPECT_THAT(LogOf(model), testing::HasSubstr("delta refused"));
    EXPECT_EQ(LogOf(model), "");
    EXPECT_THAT(engine_.Send(Bag({1, 2}))->rows(), ElementsAre(0));
  }
  folder_.Write("1/deltas/1.safetensors", whole);
  model.Poll();
  Must(model.snapshot().version->deltas->state().report.blocked);
  for (int device = 0; device < 2; ++device)
    EXPECT_THAT(engine_.Send(Bag({1, 2}))->rows(), ElementsAre(3));
}

TEST_F(Deltas, WhatCanNeverApplyIsLeftOutAndTheRestGoesOn) {
  ManagedModel model(engine_, folder_, {.defaults = {.precision = Precision::kFp16}});
  Must(model.Start());
  const auto one_row = [](int64_t id, uint64_t dim, float value) {
    return SetRows("a", {id}, dim, value);
  };
  uint64_t delta = 0;
  for (const auto& [tensors, why] : std::vector<std::pair<std::vector<TestTensor>, std::string>>{
           {SetRows("a", {2, 10}, 4, 7), "id 10, at position 1"},
           {one_row(-1, 4, 1), "id -1"},
           {one_row(1, 3, 1), "not [1, 4]"},
           {one_row(1, 4, NAN), "NaN"},
           {one_row(1, 4, 1e5), "overflow fp16"},
           {SetRows("b", {1}, 4, 1), "unknown table 'b'"},
           {{one_row(1, 4, 1)[0]}, "has no rows"},
           {{CountingMatrix("a", 1)}, "is not TABLE.ids"}}) {
    folder_.AddDelta(1, ++delta, tensors);
    EXPECT_THAT(LogOf(model),
                testing::AllOf(testing::HasSubstr("rows left out"), testing::HasSubstr(why)));
    EXPECT_EQ(model.snapshot().version->deltas->state().left_out_rows, delta);
    const auto ticket = engine_.Send(Bag({1, 2}));
    EXPECT_THAT(ticket->rows(), ElementsAre(7));
    EXPECT_THAT(ticket->outcome().reply.deltas, testing::FieldsAre(delta, delta));
  }
  folder_.AddDelta(
      1, ++delta, {SetRows("a", {1, 1}, 4, 0)[0], Matrix("a.rows", 4, {3, 3, 3, 3, 5, 5, 5, 1e5})});
  model.Poll();
  EXPECT_THAT(engine_.Send(Bag({1}))->rows(), ElementsAre(3));
}

TEST_F(Deltas, OneOfSeveralPiecesKeepsTheLastOfEachRow) {
  ManagedModel model(engine_, folder_);
  Must(model.Start());
  std::vector<int64_t> ids(100'000);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = i == 7 ? 9 : static_cast<int64_t>(i % 2);
  folder_.AddDelta(1, 1, {SetRows("a", ids, 4, 0)[0], CountingMatrix("a.rows", ids.size())});
  model.Poll();
  EXPECT_THAT(engine_.Send({.features = {"a"}, .lengths = {1, 1, 1}, .ids = {0, 1, 9}})->rows(),
              ElementsAre(99'999, 100'000, 8));
}

TEST_F(Deltas, StrayFilesAreReportedOnce) {
  ManagedModel model(engine_, folder_);
  Must(model.Start());
  folder_.AddDelta(1, 1, SetRows("a", {1}, 4, 1));
  for (const std::string name : {"0.safetensors", "01.safetensors", "2.safetensor", ".hidden"})
    folder_.Write("1/deltas/" + name, "");
  EXPECT_THAT(LogOf(model), testing::HasSubstr("'0.safetensors', '01.safetensors'"));
  EXPECT_EQ(LogOf(model), "");
  EXPECT_THAT(model.snapshot().version->deltas->state().report.strays, testing::SizeIs(3));
  EXPECT_THAT(engine_.Send(Bag({1}))->rows(), ElementsAre(1));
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

TEST_F(Deltas, ATableThatIsSplitByColumnGetsTheRowsThatAWholeOneDoes) {
  Random random(1);
  folder_.Publish(1, Safetensors({RandomMatrix("a", 10, 13, random)}));
  folder_.AddDelta(1, 1, {SetRows("a", {4, 2}, 13, 0)[0], RandomMatrix("a.rows", 2, 13, random)});
  TestManager manager(engine_);
  for (const Precision precision :
       {Precision::kFp32, Precision::kFp8, Precision::kInt8, Precision::kInt2}) {
    std::vector<std::vector<float>> answers;
    for (const Sharding sharding : {Sharding::kTable, Sharding::kColumn}) {
      Must(
          manager.Apply({{{"m", folder_.path(), {{"a", {}, {.sharding = sharding}, precision}}}}}));
      answers.push_back(engine_.Send(Bag({2, 3, 4}))->values());
    }
    EXPECT_EQ(answers[0], answers[1]);
  }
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
