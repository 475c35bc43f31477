#include <sys/resource.h>

#include <array>

#include "tests/lifecycle/managed_model.h"
#include "tests/support/gated_backend.h"
#include "tests/support/sanitized.h"
#include "tests/support/test_cluster.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

class Rollout : public testing::Test {
 protected:
  void Publish(uint64_t version) const {
    folder_.Publish(version, Filled(static_cast<float>(version)));
  }
  void Remove(uint64_t version) const { remove_all(folder_.path() / std::to_string(version)); }

  std::unique_ptr<Ticket> Ask(uint64_t version = 0) {
    Request request = Bag({1});
    request.model_version = version;
    return engine_.Send(request);
  }

  VersionsDir folder_;
  GatedBackend backend_;
  TestEngine engine_{backend_, {{.tensors = {}}}};
};

TEST_F(Rollout, TheNewestArePinnableTheVeryNewestIsTheDefaultAndRemovingItRollsBack) {
  for (const uint64_t version : {1, 2, 10}) Publish(version);
  create_directory(folder_.path() / "11");
  ManagedModel model(engine_, folder_);
  Must(model.Start());
  EXPECT_THAT(model.numbers(), ElementsAre(10, 2));
  EXPECT_THAT(Ask()->rows(), ElementsAre(10));
  EXPECT_THAT(Ask(2)->rows(), ElementsAre(2));
  EXPECT_THAT(Ask(1)->status(), IsError(Code::kFailedPrecondition, "versions 10, 2 are loaded"));

  Publish(11);
  model.Poll();
  EXPECT_THAT(model.numbers(), ElementsAre(11, 10));
  EXPECT_EQ(Ask()->outcome().reply.version->number, 11);
  Remove(11);
  model.Poll();
  EXPECT_THAT(model.numbers(), ElementsAre(10, 2));
  EXPECT_THAT(Ask()->rows(), ElementsAre(10));
  EXPECT_EQ(model.snapshot().tables[0].ids, 4);

  for (const uint64_t version : {1, 2, 10}) Remove(version);
  model.Poll();
  EXPECT_THAT(Ask()->rows(), ElementsAre(10));
}

TEST_F(Rollout, ANamedDefaultStaysWhileNewerOnesAreCanaried) {
  Publish(2);
  EXPECT_THAT(ManagedModel(engine_, folder_, {.versions = {.default_version = 1}}).Start(),
              IsError(Code::kNotFound, "no version 1"));
  Publish(1);
  ManagedModel model(engine_, folder_, {.versions = {.keep = 1, .default_version = 1}});
  Must(model.Start());
  folder_.Publish(3, Safetensors({CountingMatrix("other")}));
  model.Poll();
  EXPECT_THAT(model.numbers(), ElementsAre(3, 1));
  EXPECT_THAT(Ask()->rows(), ElementsAre(1));
  EXPECT_THAT(Ask(3)->status(), IsError(Code::kNotFound, "feature 'a'"));
}

TEST_F(Rollout, AtTheStartNoSpareOneTakesTheRoomOfTheDefault) {
  for (const uint64_t version : {1, 2, 3}) folder_.Publish(version, Filled(1, 400'000));
  ManagedModel model(engine_, folder_, {.versions = {.default_version = 1}});
  Must(model.Start());
  EXPECT_THAT(model.numbers(), ElementsAre(3, 1));
}

TEST_F(Rollout, OneThatCannotBeLookedIntoIsReported) {
  Publish(1);
  create_directory_symlink("2", folder_.path() / "2");  // Even root cannot follow a loop.
  ManagedModel model(engine_, folder_);
  Must(model.Start());
  EXPECT_EQ(model.snapshot().version_set.refused, 1);
}

TEST_F(Rollout, ALackOfDescriptorsIsNotTakenForAnEmptyFolderOrALastingFault) {
  if (kSanitized) GTEST_SKIP() << "UBSan needs descriptors of its own";
  Publish(1);
  const VersionFolder version = Must(ListVersions(folder_.path()))[0];
  create_directory(version.path / "deltas");
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit none{0, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  const absl::Status status = version.ListLog().status();
  setrlimit(RLIMIT_NOFILE, &limit);
  EXPECT_THAT(status, IsError(Code::kUnavailable, "Too many open files"));
  EXPECT_FALSE(IsPermanent(status));
}

TEST_F(Rollout, ABadOneIsReportedOnceAndTriedAgainWhenItChanges) {
  folder_.Publish(1, "half of a file");
  ManagedModel model(engine_, folder_, {.defaults = {.precision = Precision::kInt8}});
  EXPECT_THAT(model.Start(), IsError(Code::kDataLoss, "1/model.safetensors"));
  Publish(1);
  Must(model.Start());

  for (const auto& [checkpoint, why] : {std::pair(Filled(2).substr(0, 100), "truncated"),
                                        {Filled(NAN), "NaN"},
                                        {Filled(2, 1'100'000, 5), "there is only 16.0 MiB"}}) {
    folder_.Publish(2, checkpoint);
    testing::internal::CaptureStderr();
    model.Poll();
    model.Poll();
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::MatchesRegex(fmt::format("[^\n]*version refused[^\n]*{}[^\n]*\n", why)));
    EXPECT_EQ(model.snapshot().version_set.refused, 1);
    EXPECT_THAT(Ask()->rows(), ElementsAre(1));
  }
  folder_.Write("2/model.safetensors", Filled(2));
  model.Poll();
  EXPECT_THAT(Ask()->rows(), ElementsAre(2));
  EXPECT_EQ(model.snapshot().version_set.refused, 0);
}

TEST_F(Rollout, OneThatIsPublishedAfreshUnderItsNumberIsLoadedAgain) {
  Publish(1);
  ManagedModel model(engine_, folder_);
  Must(model.Start());
  folder_.Write("1/model.safetensors", "overwritten");
  model.Poll();
  EXPECT_THAT(Ask()->rows(), ElementsAre(1));
  folder_.Publish(1, Filled(5));
  model.Poll();
  EXPECT_THAT(Ask()->rows(), ElementsAre(5));
  EXPECT_EQ(model.loads(), 2);
}

TEST_F(Rollout, OneThatIsWithdrawnWhileItLoadsIsNeverServed) {
  Publish(1);
  ManagedModel model(engine_, folder_);
  Must(model.Start());
  Publish(2);
  model.during_load = [this] { Remove(2); };
  model.Poll();
  EXPECT_THAT(model.numbers(), ElementsAre(1));
}

TEST_F(Rollout, ARequestKeepsItsVersionButIsNotTheOneToFreeIt) {
  Publish(1);
  ManagedModel model(engine_, folder_, {.versions = {.keep = 1}});
  Must(model.Start());
  const std::weak_ptr<const ModelVersion> old = model.snapshot().version;
  backend_.Close();
  auto ticket = Ask();
  Publish(2);
  model.Poll();
  backend_.Open();
  EXPECT_THAT(ticket->rows(), ElementsAre(1));
  ticket.reset();
  EXPECT_FALSE(old.expired());
  model.Poll();
  EXPECT_TRUE(old.expired());
}

TEST_F(Rollout, ANewOneIsWarmWithTheHotKeysEvenIfTheirRowsHaveMoved) {
  const auto keyed = [](const std::vector<int64_t>& keys) {
    return Safetensors(
        {CountingMatrix("a", keys.size()), {{"keys", "I64", {keys.size()}}, BytesOf(keys)}});
  };
  folder_.Publish(1, keyed({100, 200, 300, 400}));
  ManagedModel model(
      engine_, folder_,
      {.tables = {{.name = "a",
                   .settings = {.placement = Placement::kCached, .id_map = IdMapping::kKeys},
                   .id_tensor = "keys"}}});
  Must(model.Start());
  Must(engine_.Send(Bag({100, 400}))->status());
  folder_.Publish(2, keyed({300, 200, 100}));
  model.Poll();
  EXPECT_THAT(engine_.Send(Bag({100, 300}))->rows(), ElementsAre(3 + 1));
  EXPECT_THAT(*model.snapshot().cache->tables[0], testing::FieldsAre(1, 2 + 1));
}

TEST(ShardedVersions, ARequestGetsTheNewestThatTheShardsItNeedsAllHold) {
  const VersionsDir folder;
  std::array<GatedBackend, 2> backends;
  TestCluster cluster({{{&backends[0]}, {.tensors = {}}}, {{&backends[1]}, {.tensors = {}}}});
  const ModelOptions options{.tables = {{.name = "a", .settings = {.sharding = Sharding::kRow}}}};
  folder.Publish(1, Filled(1));
  ManagedModel first(cluster[0], folder, options, {0, 2});
  ManagedModel second(cluster[1], folder, options, {1, 2});
  Must(first.Start());
  Must(second.Start());
  const auto expect_sums = [&](float sum) {
    for (const size_t entry : {0, 1})
      EXPECT_THAT(cluster[entry].Send(Bag({0, 1}))->rows(), ElementsAre(sum));
  };

  folder.Publish(2, Filled(100));
  first.Poll();
  expect_sums(2);
  EXPECT_EQ(first.snapshot().tables[0].ids, 2);
  EXPECT_THAT(cluster[0].Send(Bag({0}))->rows(), ElementsAre(100));
  Request pinned = Bag({1});
  pinned.model_version = 2;
  EXPECT_THAT(cluster[0].Send(pinned)->status(),
              IsError(Code::kFailedPrecondition, "shard 1", "version 2"));
  second.Poll();
  expect_sums(200);

  folder.AddDelta(2, 1, SetRows("a", {0, 1}, 4, 7));
  second.Poll();
  const auto straddling = cluster[1].Send(Bag({0, 1}));
  EXPECT_THAT(straddling->rows(), ElementsAre(107));
  EXPECT_THAT(straddling->outcome().reply.deltas, testing::FieldsAre(0, 1));

  remove_all(folder.path() / "2");
  second.Poll();
  expect_sums(2);
}

}  // namespace
}  // namespace hotrow::test
