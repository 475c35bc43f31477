// Models that are added, changed and removed while the engine serves.

#include <array>
#include <atomic>
#include <new>
#include <system_error>
#include <thread>

#include "tests/lifecycle/managed_model.h"
#include "tests/support/gated_backend.h"
#include "tests/support/test_cluster.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

// Two ids, so that a sum and a mean differ.
std::unique_ptr<Ticket> AskModel(TestEngine& engine, const std::string& model,
                                 uint64_t version = 0) {
  Request request = Bag({0, 1});
  request.model = model;
  request.model_version = version;
  return engine.Send(request);
}

ModelOptions WithMean(ModelOptions model) {
  model.defaults.settings.pooling = Pooling::kMean;
  return model;
}

class ModelChanges : public testing::Test {
 protected:
  ModelOptions FileRange(const std::string& name, float value) const {
    return {name, dir_.Write(name + ".safetensors", Filled(value))};
  }

  std::unique_ptr<Ticket> Ask(const std::string& model, uint64_t version = 0) {
    return AskModel(engine_, model, version);
  }

  TempDir dir_;
  VersionsDir folder_;
  const ModelOptions a_ = FileRange("a", 1);
  const ModelOptions b_ = FileRange("b", 10);
  const ModelOptions in_folder_ = {"v", folder_.path()};
  GatedBackend backend_;
  TestEngine engine_{backend_, {}};
  TestManager manager_{engine_};
};

TEST_F(ModelChanges, AreAddedChangedAndRemovedWithoutLoadingTheOthersAgain) {
  Must(manager_.Apply({{a_}}));
  Must(manager_.Apply({{b_, a_}}));
  EXPECT_THAT(Ask("a")->rows(), ElementsAre(2));
  EXPECT_THAT(Ask("b")->rows(), ElementsAre(20));

  manager_.during_load = [&] { EXPECT_THAT(Ask("b")->rows(), ElementsAre(20)); };
  Must(manager_.Apply({{WithMean(b_), a_}}));
  EXPECT_THAT(Ask("b")->rows(), ElementsAre(10));
  EXPECT_EQ(manager_.snapshot().tables[0].ids, 6);

  Must(manager_.Apply({{a_}}));
  EXPECT_THAT(Ask("b")->status(), IsError(Code::kNotFound, "unknown model 'b'"));
  EXPECT_EQ(manager_.loads(), 3);
}

TEST_F(ModelChanges, OneThatOnlyMovedWithinTheConfigIsNotLoadedAgainEvenIfItsFileIsGone) {
  ModelOptions model = a_;
  model.tables = {{.name = "a", .origin = "c.yaml:3"}};
  Must(manager_.Apply({{model}}));
  remove(model.checkpoint);
  model.tables[0].origin = "c.yaml:9";
  Must(manager_.Apply({{b_, model}}));
  EXPECT_THAT(Ask("a")->rows(), ElementsAre(2));
}

TEST_F(ModelChanges, TheDefaultAnswersRequestsThatNameNone) {
  Must(manager_.Apply({{a_}}));
  EXPECT_THAT(Ask("")->rows(), ElementsAre(2));
  manager_.during_load = [&] { EXPECT_THAT(Ask("")->rows(), ElementsAre(2)); };
  Must(manager_.Apply({{a_, b_}, "b"}));
  EXPECT_THAT(Ask("")->rows(), ElementsAre(20));
  Must(manager_.Apply({{a_, b_}}));
  EXPECT_THAT(Ask("")->status(), IsError(Code::kInvalidArgument, "a, b", "default_model"));
}

TEST_F(ModelChanges, IfAnyFailsToLoadNothingChanges) {
  Must(manager_.Apply({{a_, b_}, "a"}));
  for (const ModelOptions& bad :
       {FileRange("nan", NAN), ModelOptions{"missing", dir_.path() / "none"},
        ModelOptions{"large", dir_.Write("large", Filled(1, 1'100'000))}}) {
    EXPECT_FALSE(manager_.Apply({{WithMean(a_), FileRange("c", 3), bad}, "c"}).ok()) << bad.name;
    EXPECT_THAT(Ask("")->rows(), ElementsAre(2));
    EXPECT_THAT(Ask("b")->rows(), ElementsAre(20));
    EXPECT_THAT(Ask("c")->status(), IsError(Code::kNotFound));
  }
}

TEST_F(ModelChanges, RequestsThatAreQueuedOrRunningOutliveTheirModel) {
  Must(manager_.Apply({{a_, b_}}));
  const std::weak_ptr<ModelState> state = Must(engine_.engine().registry().Find("b"));
  const std::weak_ptr<const ModelVersion> version = manager_.snapshot(1).version;
  backend_.Close();
  auto running = Ask("b");
  auto queued = Ask("b");
  Must(manager_.Apply({{a_}}));
  Must(manager_.Apply({{a_, WithMean(b_)}}));
  backend_.Open();
  EXPECT_THAT(running->rows(), ElementsAre(20));
  EXPECT_THAT(queued->rows(), ElementsAre(20));
  EXPECT_THAT(Ask("b")->rows(), ElementsAre(10));
  running.reset();
  queued.reset();
  EXPECT_TRUE(state.expired());
  EXPECT_FALSE(version.expired());
  manager_.Poll();
  EXPECT_TRUE(version.expired());
}

TEST_F(ModelChanges, NoRequestFailsWhileOthersComeAndGoOnAnotherThread) {
  Must(manager_.Apply({{a_}}));
  std::atomic<size_t> answered = 0;
  const auto ask = [&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++answered) {
      EXPECT_THAT(Ask("")->rows(), ElementsAre(testing::AnyOf(2, 10, 20)));
      EXPECT_THAT(Ask("b")->status().code(), testing::AnyOf(Code::kOk, Code::kNotFound));
    }
  };
  const std::array<std::jthread, 2> clients = {std::jthread(ask), std::jthread(ask)};
  for (size_t round = 0; round < 30 || answered < 100; ++round) {
    for (const ModelList& list : {ModelList{{a_, b_}, "a"}, {{WithMean(b_)}}, {{b_}}, {{a_}}})
      Must(manager_.Apply(list));
  }
}

TEST_F(ModelChanges, OneWhoseFolderIsEmptyIsUnavailableUntilItsFirstVersion) {
  Must(manager_.Apply({{in_folder_}}));
  EXPECT_FALSE(engine_.engine().registry().IsReady());
  Must(manager_.Apply({{in_folder_, a_}}));
  EXPECT_TRUE(engine_.engine().registry().IsReady());
  create_directory(folder_.path() / "1");
  manager_.Poll();
  EXPECT_THAT(Ask("v")->status(), IsError(Code::kUnavailable, "no version yet"));

  folder_.Publish(1, "corrupt");
  manager_.Poll();
  EXPECT_THAT(Ask("v")->status(), IsError(Code::kUnavailable, "that can be loaded"));
  EXPECT_EQ(manager_.snapshot().version_set.refused, 1);
  folder_.Publish(2, Filled(2));
  manager_.Poll();
  EXPECT_THAT(Ask("v")->rows(), ElementsAre(4));
}

TEST_F(ModelChanges, OneThatWaitsForItsPreferredVersionServesNoOther) {
  ModelOptions model = in_folder_;
  model.versions.default_version = 2;
  Must(manager_.Apply({{model}}));
  folder_.Publish(1, Filled(1));
  manager_.Poll();
  EXPECT_THAT(Ask("v")->status(), IsError(Code::kUnavailable));
  folder_.Publish(2, Filled(2));
  manager_.Poll();
  EXPECT_THAT(Ask("v")->rows(), ElementsAre(4));
}

TEST_F(ModelChanges, AFolderOfLooseWeightsIsAMistakeAndIsNotWaitedFor) {
  EXPECT_THAT(manager_.Apply({{{"m", dir_.path()}}}), IsError(Code::kInvalidArgument, "READY"));
}

TEST_F(ModelChanges, AChangeOfVersionsAloneLoadsOnlyWhatIsMissing) {
  for (const uint64_t version : {1, 2, 3})
    folder_.Publish(version, Filled(static_cast<float>(version)));
  ModelOptions model = in_folder_;
  Must(manager_.Apply({{model}}));
  model.versions.default_version = 2;
  Must(manager_.Apply({{model}}));
  EXPECT_THAT(Ask("v")->rows(), ElementsAre(4));
  EXPECT_EQ(manager_.loads(), 2);
  model.versions = {.keep = 1, .default_version = 1};
  Must(manager_.Apply({{model}}));
  EXPECT_THAT(manager_.numbers(), ElementsAre(3, 1));
  EXPECT_EQ(manager_.loads(), 3);
  model.versions.default_version = 9;
  EXPECT_THAT(manager_.Apply({{model}}), IsError(Code::kNotFound, "no version 9"));
  EXPECT_THAT(Ask("v")->rows(), ElementsAre(2));
}

TEST_F(ModelChanges, ARollbackWaitsForNoOtherVersionToLoadOrFail) {
  for (const uint64_t version : {1, 2}) folder_.Publish(version, Filled(1));
  folder_.Publish(3, Filled(NAN));
  ModelOptions model = in_folder_;
  Must(manager_.Apply({{model}}));
  folder_.Publish(4, Filled(4));
  const size_t loads = manager_.loads();
  model.versions.default_version = 1;
  Must(manager_.Apply({{model}}));
  EXPECT_EQ(manager_.loads(), loads);
  manager_.Poll();
  EXPECT_EQ(manager_.loads(), loads + 1);
  EXPECT_THAT(manager_.numbers(), ElementsAre(4, 2, 1));
}

TEST_F(ModelChanges, ARenamedModelKeepsTheHotRowsOfItsStateFile) {
  ModelOptions model = a_;
  model.defaults.settings.placement = Placement::kCached;
  model.cache = cache::Options{.state_file = dir_.path() / "state"};
  Must(manager_.Apply({{model}}));
  Must(Ask("a")->status());
  model.name = "renamed";
  Must(manager_.Apply({{model}}));
  Must(Ask("renamed")->status());
  EXPECT_THAT(*manager_.snapshot().cache->tables[0], testing::FieldsAre(2, 0));
}

TEST_F(ModelChanges, SettingsChangeTheFingerprintAndOnlyWeightsChangeTheId) {
  const auto load = [&](const ModelOptions& model) {
    Must(manager_.Apply({{model}}));
    const auto version = manager_.snapshot().version;
    return std::pair(version->client_fingerprint, version->id());
  };
  const auto [fingerprint, id] = load(a_);
  ModelOptions int8 = a_;
  int8.defaults.precision = Precision::kInt8;
  for (const ModelOptions& model : {WithMean(a_), int8})
    EXPECT_THAT(load(model), testing::Pair(testing::Ne(fingerprint), id));
  EXPECT_THAT(load({"a", b_.checkpoint}), testing::Pair(testing::Ne(fingerprint), testing::Ne(id)));
}

TEST_F(ModelChanges, AChangeHasEveryDeltaEvenOneThatCameWhileOthersLoaded) {
  folder_.Publish(1, Filled(1));
  Must(manager_.Apply({{in_folder_}}));
  manager_.during_load = [&] {
    if (manager_.loads() < 3) return;
    folder_.AddDelta(1, 1, SetRows("a", {0, 1}, 4, 7));
    manager_.manager().FollowDeltas({});
  };
  Must(manager_.Apply({{WithMean(in_folder_), a_}}));
  EXPECT_THAT(Ask("v")->rows(), ElementsAre(7));
}

TEST_F(ModelChanges, AChangeThatWouldLoseAVersionOrADeltaIsRefused) {
  folder_.Publish(1, Filled(1));
  folder_.Publish(2, Filled(2));
  folder_.AddDelta(2, 1, SetRows("a", {0}, 4, 1e6));
  Must(manager_.Apply({{in_folder_}}));
  ModelOptions fp16 = in_folder_;
  fp16.defaults.precision = Precision::kFp16;
  fp16.checkpoint /= ".";  // The same folder, spelt another way.
  EXPECT_THAT(manager_.Apply({{fp16}}),
              IsError(Code::kInvalidArgument, "version 2", "would lose 1 row"));

  folder_.Write("2/model.safetensors", "overwritten");
  EXPECT_THAT(manager_.Apply({{WithMean(in_folder_)}}), IsError(Code::kDataLoss, "2/model"));

  const VersionsDir empty;
  EXPECT_THAT(manager_.Apply({{{"v", empty.path()}}}),
              IsError(Code::kFailedPrecondition, "no version to replace"));
  EXPECT_THAT(Ask("v")->rows(), ElementsAre(1e6 + 2));
}

TEST_F(ModelChanges, ALargerOverlayLetsInTheDeltaThatDidNotFit) {
  folder_.Publish(1, Filled(1));
  ModelOptions model = in_folder_;
  model.defaults.settings.placement = Placement::kMapped;
  model.versions.overlay_size = 1;
  Must(manager_.Apply({{model}}));
  folder_.AddDelta(1, 1, SetRows("a", {0, 1}, 4, 7));
  manager_.Poll();
  EXPECT_THAT(Ask("v")->rows(), ElementsAre(2));
  model.versions.overlay_size = kMiB;
  Must(manager_.Apply({{model}}));
  manager_.Poll();
  EXPECT_THAT(Ask("v")->rows(), ElementsAre(14));
}

TEST_F(ModelChanges, AVersionThatFailedForLackOfMemoryOrThreadsIsTriedAgainWithBackoff) {
  folder_.Publish(1, Filled(1));
  Must(manager_.Apply({{in_folder_}}));
  folder_.Publish(2, Filled(2));
  const auto loads_after = [&](Duration time) {
    engine_.clock().Advance(time);
    const size_t before = manager_.loads();
    manager_.Poll();
    return manager_.loads() - before;
  };
  manager_.during_load = [] { throw std::bad_alloc(); };
  EXPECT_EQ(loads_after(0s), 1);
  EXPECT_EQ(loads_after(999ms), 0);
  manager_.during_load = [] { throw std::system_error(EAGAIN, std::generic_category()); };
  EXPECT_EQ(loads_after(1ms), 1);
  EXPECT_EQ(loads_after(1s), 0);
  EXPECT_EQ(manager_.snapshot().version_set.refused, 1);
  manager_.during_load = nullptr;
  EXPECT_EQ(loads_after(1s), 1);
  EXPECT_THAT(Ask("v")->rows(), ElementsAre(4));

  folder_.Publish(3, Filled(NAN));
  EXPECT_EQ(loads_after(0s), 1);
  EXPECT_EQ(loads_after(1h), 0);
}

class ModelsOnShards : public testing::Test {
 protected:
  ModelsOnShards() {
    folder_.Publish(1, Filled(1));
    folder_.Publish(2, Filled(2));
    for (TestManager& manager : managers_) Must(manager.Apply({{sum_}}));
  }

  void PollAfter(Duration time) {
    for (const size_t shard : {0, 1}) cluster_[shard].clock().Advance(time);
    for (TestManager& manager : managers_) manager.Poll();
  }

  // Of both shards, for the default version and for a pinned one.
  void ExpectAnswers(float from_first, float from_second) {
    for (const size_t shard : {0, 1}) {
      const float expected = shard == 0 ? from_first : from_second;
      EXPECT_THAT(AskModel(cluster_[shard], "m")->rows(), ElementsAre(expected));
      EXPECT_THAT(AskModel(cluster_[shard], "m", 1)->rows(), ElementsAre(expected / 2));
    }
  }

  size_t previous(size_t shard) const {
    return managers_[shard].snapshot().version_set.previous.size();
  }

  VersionsDir folder_;
  const ModelOptions sum_{
      "m", folder_.path(), {{.name = "a", .settings = {.sharding = Sharding::kRow}}}};
  std::array<GatedBackend, 2> backends_;
  TestCluster cluster_{{{{&backends_[0]}, {.tensors = {}}}, {{&backends_[1]}, {.tensors = {}}}}};
  std::array<TestManager, 2> managers_ = {TestManager(cluster_[0], {0, 2}),
                                          TestManager(cluster_[1], {1, 2})};
};

TEST_F(ModelsOnShards, TheOldSettingsAnswerUntilEveryShardHasTheNewAndAreThenFreed) {
  Must(managers_[0].Apply({{WithMean(sum_)}}));
  PollAfter(1h);
  PollAfter(1h);
  ExpectAnswers(4, 4);
  folder_.AddDelta(2, 1, SetRows("a", {0, 1}, 4, 4));
  folder_.AddDelta(1, 1, SetRows("a", {0, 1}, 4, 2));
  PollAfter(1s);
  ExpectAnswers(8, 8);

  Must(managers_[1].Apply({{WithMean(sum_)}}));
  ExpectAnswers(4, 4);
  PollAfter(1s);
  PollAfter(1s);
  EXPECT_EQ(previous(0) + previous(1), 0);
  ExpectAnswers(4, 4);
}

TEST_F(ModelsOnShards, AChangeThatIsUndoneOnOneShardFirstFailsNoRequest) {
  for (TestManager& manager : managers_) Must(manager.Apply({{WithMean(sum_)}}));
  Must(managers_[0].Apply({{sum_}}));
  PollAfter(1h);
  PollAfter(1h);
  ExpectAnswers(4, 2);
  Must(managers_[1].Apply({{sum_}}));
  ExpectAnswers(4, 4);
}

TEST_F(ModelsOnShards, NewVersionsAreServedWhileOneShardStaysOnTheOldConfig) {
  Must(managers_[0].Apply({{WithMean(sum_)}}));
  for (const uint64_t version : {3, 4, 5}) {
    folder_.Publish(version, Filled(static_cast<float>(version)));
    PollAfter(1h);
    for (const size_t shard : {0, 1})
      EXPECT_THAT(AskModel(cluster_[shard], "m")->rows(), ElementsAre(2 * version));
  }
}

TEST_F(ModelsOnShards, AChangeThatOnlyTheNewestVersionShowsNeverLeadsToAnOlderOne) {
  folder_.Publish(
      3, Safetensors({{{"a", "F16", {10, 4}}, BytesOf(std::vector<uint16_t>(40, 0x4200))}}));
  folder_.Publish(4, Filled(4));
  PollAfter(1s);
  ModelOptions fp16 = sum_;
  fp16.defaults.precision = Precision::kFp16;
  Must(managers_[0].Apply({{fp16}}));
  PollAfter(1h);
  PollAfter(1h);
  for (const size_t shard : {0, 1})
    EXPECT_THAT(AskModel(cluster_[shard], "m")->rows(), ElementsAre(8));
}

TEST_F(ModelsOnShards, ARollbackByConfigAndItsUndoingFailNoRequestInAnyOrder) {
  folder_.Publish(3, Filled(3));
  PollAfter(1s);
  ModelOptions rolled_back = sum_;
  rolled_back.versions.default_version = 1;
  const auto expect_sums = [&](float of_first, float of_second) {
    PollAfter(1h);
    PollAfter(1h);
    EXPECT_THAT(AskModel(cluster_[0], "m")->rows(), ElementsAre(of_first));
    EXPECT_THAT(AskModel(cluster_[1], "m")->rows(), ElementsAre(of_second));
  };
  Must(managers_[0].Apply({{rolled_back}}));
  expect_sums(6, 6);
  Must(managers_[1].Apply({{rolled_back}}));
  expect_sums(2, 2);
  Must(managers_[0].Apply({{sum_}}));
  expect_sums(6, 2);
  Must(managers_[1].Apply({{sum_}}));
  expect_sums(6, 6);
  EXPECT_THAT(managers_[0].numbers(), ElementsAre(3, 2));
  EXPECT_EQ(previous(0) + previous(1), 0);
}

TEST_F(ModelsOnShards, AChangeThatPeersCannotSeeKeepsNothingOld) {
  ModelOptions tuned = sum_;
  tuned.cache = cache::Options{.policy = cache::Policy::kTinyLfu};
  Must(managers_[0].Apply({{tuned}}));
  EXPECT_EQ(previous(0), 0);
  ExpectAnswers(4, 4);
}

}  // namespace
}  // namespace hotrow::test
