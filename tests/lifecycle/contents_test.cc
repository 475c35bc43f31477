// What is served depends on what the files hold, and not on their numbers, times or inodes.

#include <array>

#include "base/checksum.h"
#include "tests/lifecycle/managed_model.h"
#include "tests/support/gated_backend.h"
#include "tests/support/test_cluster.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

class Contents : public testing::Test {
 protected:
  // As a copy in order of name leaves it: the manifest is there, and the file has only its size.
  void PublishWithoutRows(uint64_t version, const std::string& checkpoint, size_t bytes) const {
    const std::string name = std::to_string(version);
    create_directory(folder_.path() / name);
    folder_.Write(name + "/model.safetensors", checkpoint);
    Must(Must(Manifest::Of(folder_.path() / name, {"model.safetensors"}, {}))
             .Write(folder_.path() / name));
    folder_.Write(name + "/model.safetensors",
                  checkpoint.substr(0, bytes) + std::string(checkpoint.size() - bytes, '\0'));
  }

  // Gives a file a new inode, and keeps its bytes and its time.
  void Recreate(const std::string& name) const {
    const std::filesystem::path copy =
        folder_.Write(".copy", Must(ReadFile(folder_.path() / name, kMiB)));
    last_write_time(copy, last_write_time(folder_.path() / name));
    rename(copy, folder_.path() / name);
  }

  static void Settle(TestManager& model) {
    for (int i = 0; i < 3; ++i) model.Poll();
  }

  std::vector<float> Rows() { return engine_.Send(Bag({1}))->rows(); }
  bool IsReady() { return engine_.engine().registry().IsReady(); }

  const ModelOptions mapped_{.defaults = {.settings = {.placement = Placement::kMapped}}};
  VersionsDir folder_;
  GatedBackend backend_;
  TestEngine engine_{backend_, {{.tensors = {}}}};
};

TEST_F(Contents, AVersionIsNotServedUntilItsFileIsAsItsManifestSays) {
  const std::string one = Filled(1);
  PublishWithoutRows(1, one, 0);
  ManagedModel model(engine_, folder_);
  Must(model.Start());
  for (const size_t bytes : {size_t{20}, one.size() - 100, one.size() - 1}) {
    PublishWithoutRows(1, one, bytes);
    model.Poll();
    EXPECT_FALSE(IsReady());
    EXPECT_THAT(engine_.Send(Bag({1}))->status(), IsError(Code::kUnavailable, "version 1"));
  }
  WaitForNewFileTime();
  folder_.Write("1/model.safetensors", one);
  model.Poll();
  EXPECT_TRUE(IsReady());

  PublishWithoutRows(2, Filled(2), 0);
  folder_.Write("2/model.safetensors", Filled(666));
  const std::string manifest = Must(ReadFile(folder_.path() / "2/READY", kMiB));
  for (const std::string& part :
       {manifest.substr(0, 1), std::string(manifest.size(), '\0'), manifest}) {
    folder_.Write("2/READY", part);
    model.Poll();
    EXPECT_THAT(Rows(), ElementsAre(1));
    EXPECT_EQ(model.snapshot().version_set.newer, 1);
  }
  WaitForNewFileTime();
  folder_.Write("2/model.safetensors", Filled(2));
  model.Poll();
  EXPECT_THAT(Rows(), ElementsAre(2));
}

TEST_F(Contents, AVersionMadeByHandIsLoadedAgainWhenItsBytesChange) {
  folder_.Publish(1, Filled(0));
  ManagedModel model(engine_, folder_);
  Must(model.Start());
  Request pinned = Bag({1});
  pinned.model_id = model.snapshot().version->id();
  Must(engine_.Send(pinned)->status());
  WaitForNewFileTime();
  folder_.Write("1/model.safetensors", Filled(5));
  Settle(model);
  EXPECT_THAT(Rows(), ElementsAre(5));
  EXPECT_EQ(model.snapshot().version_set.replaced, 1);
  EXPECT_THAT(engine_.Send(pinned)->status(),
              IsError(Code::kFailedPrecondition, FormatDigest(pinned.model_id)));

  folder_.Publish(2, Filled(0));
  folder_.Publish(3, Filled(3));
  model.Poll();
  EXPECT_EQ(engine_.Send(pinned)->outcome().reply.version->number, 2);
}

TEST_F(Contents, NewInodesAndTimesCauseNoLoadEvenDuringTheFirst) {
  folder_.Publish(1, Filled(1));
  folder_.AddDelta(1, 1, SetRows("a", {1}, 4, 7));
  ManagedModel model(engine_, folder_, mapped_);
  const auto recreate_all = [this] {
    for (const char* name : {"1/READY", "1/model.safetensors", "1/deltas/1.safetensors"})
      Recreate(name);
  };
  model.during_load = recreate_all;
  Must(model.Start());
  EXPECT_THAT(Rows(), ElementsAre(7));
  recreate_all();
  last_write_time(folder_.path() / "1/model.safetensors",
                  std::filesystem::file_time_type::clock::now());
  Settle(model);
  folder_.AddDelta(1, 2, SetRows("a", {1}, 4, 8));
  model.Poll();
  EXPECT_THAT(Rows(), ElementsAre(8));
  EXPECT_EQ(model.loads(), 1);
}

TEST_F(Contents, AServerIsNotReadyWhileAFileThatItReadsIsDamaged) {
  const std::string one = Filled(1);
  PublishWithoutRows(1, one, one.size());
  ManagedModel model(engine_, folder_, mapped_);
  Must(model.Start());
  WaitForNewFileTime();
  folder_.Write("1/model.safetensors", Filled(666));
  Settle(model);
  EXPECT_FALSE(IsReady());
  EXPECT_THAT(engine_.Send(Bag({1}))->status(),
              IsError(Code::kUnavailable, "changed while in use"));
  folder_.Write("1/model.safetensors", one);
  Settle(model);
  EXPECT_TRUE(IsReady());
  EXPECT_THAT(Rows(), ElementsAre(1));
}

TEST_F(Contents, AStartWaitsForAMissingDeltaAndDoesNotFallBackToAnOlderVersion) {
  for (const uint64_t version : {1, 2}) folder_.Publish(version, Filled(1));
  folder_.AddDelta(2, 2, SetRows("a", {2}, 4, 2));
  ManagedModel model(engine_, folder_);
  Must(model.Start());
  Settle(model);
  EXPECT_FALSE(IsReady());
  EXPECT_THAT(engine_.Send(Bag({1}))->status(), IsError(Code::kUnavailable, "version 2"));
  folder_.AddDelta(2, 1, SetRows("a", {1}, 4, 7));
  model.Poll();
  EXPECT_TRUE(IsReady());
  EXPECT_THAT(Rows(), ElementsAre(7));
}

TEST_F(Contents, ARunningServerIsNotReadyOnceItHasBeenStuckForMaxLag) {
  folder_.Publish(1, Filled(1));
  folder_.AddDelta(1, 1, SetRows("a", {1}, 4, 7));
  ManagedModel model(engine_, folder_);
  Must(model.Start());
  const auto is_ready_after = [&](Duration time) {
    Settle(model);
    engine_.clock().Advance(time);
    Settle(model);
    return IsReady();
  };
  folder_.AddDelta(1, 2, SetRows("a", {1}, 4, 8));
  model.Poll();
  remove(folder_.path() / "1/deltas/1.safetensors");
  EXPECT_TRUE(is_ready_after(1h));  // It has all that the log has had.
  EXPECT_THAT(model.snapshot().version->deltas->state().report.blocked,
              IsError(Incomplete.code, "delta 1 is missing"));

  folder_.AddDelta(1, 4, SetRows("a", {1}, 4, 9));
  EXPECT_TRUE(is_ready_after(299s));
  EXPECT_FALSE(is_ready_after(1s));
  EXPECT_THAT(Rows(), ElementsAre(8));
  folder_.AddDelta(1, 3, SetRows("a", {2}, 4, 9));
  EXPECT_TRUE(is_ready_after(0s));
  EXPECT_THAT(Rows(), ElementsAre(9));
}

class ContentsOnShards : public testing::Test {
 protected:
  void Start(Sharding sharding) {
    const ModelOptions options{.tables = {{.name = "a", .settings = {.sharding = sharding}}}};
    for (uint32_t i = 0; i < 2; ++i)
      Must(shards_[i].emplace(cluster_[i], folders_[i], options, ShardId{i, 2}).Start());
  }

  std::array<VersionsDir, 2> folders_;
  std::array<GatedBackend, 2> backends_;
  TestCluster cluster_{{{{&backends_[0]}, {.tensors = {}}}, {{&backends_[1]}, {.tensors = {}}}}};
  std::array<std::optional<ManagedModel>, 2> shards_;
};

TEST_F(ContentsOnShards, CheckpointsThatDifferInOneValueAreNotMerged) {
  std::vector<float> values(size_t{4} * 200'000);
  folders_[0].Publish(1, Safetensors({Matrix("a", 4, values)}));
  values[4 * 2'001] = 1;
  folders_[1].Publish(1, Safetensors({Matrix("a", 4, values)}));
  Start(Sharding::kRow);
  EXPECT_THAT(cluster_[0].Send(Bag({2'000, 2'001}))->status(),
              IsError(Code::kFailedPrecondition, "their checkpoints differ"));
}

TEST_F(ContentsOnShards, NorAreDeltasThatDifferWhicheverShardIsAhead) {
  for (const size_t i : {0, 1}) {
    folders_[i].Publish(1, Filled(0));
    folders_[i].AddDelta(1, 1, SetRows("a", {0, 1}, 4, i == 0 ? 666 : 2));
  }
  folders_[1].AddDelta(1, 2, SetRows("a", {5}, 4, 5));
  Start(Sharding::kRow);
  for (const size_t entry : {0, 1})
    EXPECT_THAT(cluster_[entry].Send(Bag({0, 1}))->status(),
                IsError(Code::kUnavailable, "disagree on the deltas"));
  folders_[0].AddDelta(1, 1, SetRows("a", {0, 1}, 4, 2));
  for (int i = 0; i < 2; ++i) shards_[0]->Poll();
  EXPECT_THAT(cluster_[0].Send(Bag({0, 1}))->rows(), ElementsAre(4));
  EXPECT_THAT(cluster_[1].Send({})->outcome().reply.deltas, testing::FieldsAre(2, 2));
  EXPECT_THAT(cluster_[1].Send({.all_shards = true})->outcome().reply.deltas,
              testing::FieldsAre(1, 2));
}

TEST_F(ContentsOnShards, ARowThatIsSplitByColumnWaitsUntilBothHalvesAreNew) {
  for (const VersionsDir& folder : folders_) folder.Publish(1, Filled(0));
  Start(Sharding::kColumn);
  for (const VersionsDir& folder : folders_) folder.AddDelta(1, 1, SetRows("a", {1}, 4, 7));
  std::atomic<size_t> told = 0;
  cluster_[1].engine().OnNewDelta([&] { ++told; });
  shards_[0]->Poll();
  const auto patient = cluster_[0].Send(Bag({1}));
  EXPECT_THAT(cluster_[0].Send(Bag({1}), 1ms)->status(),
              IsError(Code::kUnavailable, "split by column"));
  EXPECT_FALSE(patient->ended());
  EXPECT_EQ(told, 1);
  shards_[1]->Poll();
  while (!patient->ended()) cluster_[0].clock().Advance(10us);
  EXPECT_THAT(patient->rows(), ElementsAre(7));
  cluster_[1].engine().OnNewDelta({});
}

}  // namespace
}  // namespace hotrow::test
