// Both halves of a model are one version, through swaps, deltas, folds and packing.

#include <atomic>
#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "lifecycle/fold.h"
#include "tests/lifecycle/managed_model.h"
#include "tests/scoring/scoring.h"

namespace hotrow::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class DenseVersions : public testing::Test {
 protected:
  DenseVersions() { manager_.dense_loader = &loader_; }

  void Publish(uint64_t version, float rows, const Graph& graph) {
    fs::create_directory(folder_.path() / std::to_string(version));
    WriteGraph(version, graph);
    folder_.Publish(version, Filled(rows));
  }

  void WriteGraph(uint64_t version, const Graph& graph) {
    folder_.Write(fmt::format("{}/dense.onnx", version), graph.Bytes());
  }

  // A file that has changed is left alone until it has been still for a poll.
  void Settle() {
    for (int i = 0; i < 3; ++i) manager_.Poll();
  }

  float Score() { return ranker_.Score(Samples({0})).at(0); }
  FoldOptions Folding() const { return {{.name = "m", .checkpoint = folder_.path()}}; }
  VersionFolder First() const { return {1, folder_.path() / "1"}; }

  VersionsDir folder_;
  const std::unique_ptr<Backend> cpu_ = NewCpuBackend({});
  GatedLoader loader_{*cpu_};
  TestEngine engine_{*cpu_, {{.tensors = {}}}};
  ManagedModel manager_{engine_, folder_};
  TestRanker ranker_{engine_, {.threads = 2}};
};

TEST_F(DenseVersions, NeverMixThroughFiftySwapsUnderLoad) {
  // Odd versions score 4 * 1 * 10, and even ones 4 * 3 * 100. A mixture would give 120 or 400.
  const auto publish = [&](uint64_t version) {
    Publish(version, version % 2 == 1 ? 1 : 3, SumPlusX(version % 2 == 1 ? 10 : 100).Independent());
  };
  publish(1);
  Must(manager_.Start());
  std::atomic<uint64_t> newest_seen = 0;
  std::vector<std::jthread> callers;
  for (const size_t samples : {1, 3, 300}) {
    callers.emplace_back([&, samples](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const auto ticket = ranker_.Send(Samples(std::vector<int64_t>(samples)));
        const uint64_t version = ticket->outcome().reply.version->number;
        EXPECT_EQ(ticket->scores(), std::vector<float>(samples, version % 2 == 1 ? 40 : 1200));
        newest_seen = version;
      }
    });
  }
  for (uint64_t version = 2; version <= 51; ++version) {
    publish(version);
    manager_.Poll();
    ASSERT_EQ(manager_.numbers()[0], version);
    while (newest_seen != version) std::this_thread::yield();
  }
}

TEST_F(DenseVersions, KeepAQueuedRequestOnItsOwn) {
  Publish(1, 1, SumPlusX(10).Independent());
  Must(manager_.Start());
  loader_.SetClosed(true);
  const std::array running = {ranker_.Send(Samples(std::vector<int64_t>(200))),
                              ranker_.Send(Samples(std::vector<int64_t>(200)))};
  loader_.AwaitRuns(2);
  const auto old = ranker_.Send(Samples({0}));
  Publish(2, 3, SumPlusX(100).Independent());
  manager_.Poll();
  const auto current = ranker_.Send(Samples({0}));
  loader_.SetClosed(false);
  EXPECT_THAT(old->scores(), ElementsAre(40));
  EXPECT_THAT(current->scores(), ElementsAre(1200));
}

TEST_F(DenseVersions, AreRefusedWholeIfTheGraphDoesNotFit) {
  Publish(1, 1, SumPlusX());
  Must(manager_.Start());
  Publish(2, 3, SumPlusX(1, 5));
  manager_.Poll();
  EXPECT_THAT(manager_.numbers(), ElementsAre(1));
  WriteGraph(2, SumPlusX(2));
  manager_.Poll();
  EXPECT_EQ(Score(), 24);
}

TEST_F(DenseVersions, DoNotScoreForANewerOneThatHasNoGraph) {
  Publish(1, 1, SumPlusX());
  folder_.Publish(2, Filled(3));
  Must(manager_.Start());
  ASSERT_THAT(manager_.numbers(), ElementsAre(2, 1));
  EXPECT_THAT(ranker_.Refusal(Samples({0})),
              IsError(Code::kFailedPrecondition, "version 2", "no dense half"));
}

TEST_F(DenseVersions, KeepTheirDeltasWhenAGraphIsAddedOrChanged) {
  folder_.Publish(1, Filled(1));
  folder_.AddDelta(1, 1, SetRows("a", {0}, 4, 5));
  Must(Fold(Folding(), First(), false));
  Must(manager_.Start());
  const uint64_t id = manager_.snapshot().version->id();
  WriteGraph(1, SumPlusX());
  Settle();
  EXPECT_EQ(Score(), 20);
  EXPECT_NE(manager_.snapshot().version->id(), id);
  EXPECT_EQ(manager_.snapshot().version->deltas->snapshot(), 1);

  WriteGraph(1, SumPlusX(2));
  folder_.AddDelta(1, 2, SetRows("a", {0}, 4, 6));
  Settle();
  EXPECT_EQ(Score(), 48);
}

TEST_F(DenseVersions, CheckTheGraphAgainstTheManifestEvenFromASnapshot) {
  Publish(1, 1, SumPlusX());
  Must(Must(Manifest::Of(First().path, {kCheckpointFile, kDenseFile}, {})).Write(First().path));
  folder_.AddDelta(1, 1, SetRows("a", {0}, 4, 5));
  Must(Fold(Folding(), First(), false));
  WriteGraph(1, SumPlusX(2));
  Must(manager_.Start());
  EXPECT_THAT(manager_.numbers(), ElementsAre());
  WaitForNewFileTime();
  WriteGraph(1, SumPlusX());
  manager_.Poll();
  EXPECT_EQ(Score(), 20);
}

TEST_F(DenseVersions, ArePackedWithTheirGraph) {
  Publish(1, 1, SumPlusX(10));
  folder_.AddDelta(1, 1, SetRows("a", {0}, 4, 5));
  const TempDir files;
  const VersionsDir versions;
  uint64_t number = 0;
  Must(PackToFile(Folding(), First(), files.path() / "packed.safetensors",
                  OutputFile::IfPresent::kFail));
  Must(PackToNewVersion(Folding(), First(), versions.path(), number));
  fs::remove_all(First().path);
  for (const fs::path& packed : {files.path() / "packed.safetensors", versions.path()}) {
    Must(manager_.Apply({{{.name = "m", .checkpoint = packed}}}));
    EXPECT_EQ(Score(), 200);
  }
  const auto ready = Must(InputFile::Open(versions.path() / "1" / kReadyFile));
  EXPECT_TRUE(Must(Manifest::Read(*ready))->files.contains(kDenseFile));
}

TEST_F(DenseVersions, ThatWerePackedTakeNoOtherGraphUnlessAConfigNamesIt) {
  EXPECT_NE(GraphBeside("ranker.v1"), GraphBeside("ranker.v2"));
  Publish(1, 1, SumPlusX(10));
  const TempDir files;
  ModelOptions packed{.name = "m", .checkpoint = files.path() / kCheckpointFile};
  Must(PackToFile(Folding(), First(), packed.checkpoint, OutputFile::IfPresent::kFail));
  files.Write(kDenseFile, SumPlusX(100).Bytes());
  EXPECT_THAT(PlanModel(packed).status(),
              IsError(Code::kOutOfRange, "not the dense half that was written"));
  packed.dense = kDenseFile;
  Must(manager_.Apply({{packed}}));
  EXPECT_EQ(Score(), 400);
}

TEST_F(DenseVersions, OfAnExportWaitUntilBothFilesAreOfOneExport) {
  const auto write_graph = [&](const char* id, float factor) {
    folder_.Write(
        kDenseFile,
        SumPlusX(factor).Metadata(fmt::format(R"({{"format": 1, "id": "{}"}})", id)).Bytes());
  };
  const auto write_tables = [&](const char* id, float rows) {
    folder_.Write(kCheckpointFile,
                  Safetensors({Matrix("a", 4, std::vector(4, rows))},
                              {{kDenseKey, DenseRecord{kDenseFile, id}.ToJson()}}));
  };
  write_graph("old", 10);
  write_tables("old", 1);
  Must(manager_.Start());
  write_graph("new", 100);
  Settle();
  EXPECT_EQ(Score(), 40);
  write_tables("new", 3);
  Settle();
  EXPECT_EQ(Score(), 1200);
}

TEST_F(DenseVersions, CannotShareOneGraph) {
  folder_.Publish(1, Filled(1));
  const fs::path shared = folder_.Write("shared.onnx", SumPlusX().Bytes());
  EXPECT_THAT(manager_.Apply({{{.name = "m", .checkpoint = folder_.path(), .dense = shared}}}),
              IsError(Code::kInvalidArgument, "its own dense half"));
}

}  // namespace
}  // namespace hotrow::test
