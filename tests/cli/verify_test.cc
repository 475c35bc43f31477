// `hotrow loadtest --verify` fails for each way in which a real server can be wrong.

#include "nlohmann/json.hpp"
#include "tests/cli/commands.h"

namespace hotrow::test {
namespace {

using testing::HasSubstr;

class Verify : public Commands {
 protected:
  static Finished Against(const Process& server, const std::string& reference,
                          std::vector<std::string> flags = {}) {
    flags.insert(flags.begin(), {"loadtest", fmt::format("--target=127.0.0.1:{}", server.Port()),
                                 "--warm-up=0", "--duration=200ms", "--verify-samples=5",
                                 "--verify-lag=200ms", "--verify", reference});
    return Hotrow(flags);
  }

  static std::string Fault(const Finished& finished) {
    EXPECT_EQ(finished.code, 3);
    return Complaint(finished);
  }

  std::string NeverPolling() const {
    return dir_.Write("c.yaml",
                      fmt::format("poll_interval: 1h\nmodels: [{{name: m, checkpoint: {}}}]",
                                  folder_.path().native()));
  }

  const VersionsDir folder_;
  const std::string version_ = Safetensors({CountingMatrix("a")});
};

TEST_F(Verify, TakesSettingsFromThePackedFileOrFromAConfig) {
  ASSERT_EQ(Hotrow({"pack", checkpoint_, "--pooling=mean", "--output", Path("mean")}).code, 0);
  const std::string config =
      dir_.Write("c.yaml", "models: [{name: m, checkpoint: mean, pooling: sum}]");
  const Process server(Serve({"--config", config}));
  EXPECT_THAT(Fault(Against(server, Path("mean"))),
              HasSubstr("the server's pooling is 'sum', not 'mean'"));
  EXPECT_EQ(Against(server, config).code, 0);
}

TEST_F(Verify, AServerThatLacksOneOfTheConfigsTablesFails) {
  dir_.Write("two", Safetensors({CountingMatrix("a"), CountingMatrix("b")}));
  const Process server(Serve({dir_.Write("one", version_)}));
  const std::string config = dir_.Write("c.yaml", "models: [{name: m, checkpoint: two}]");
  EXPECT_THAT(Complaint(Against(server, config)), HasSubstr("2 tables, and the server only 1"));
}

TEST_F(Verify, RowsThatBecameZerosAreWrongAndTheErrorOfAConversionIsReported) {
  TestTensor tiny = CountingMatrix("a");
  Scale(tiny, 1.6e-5F);
  const std::string source = dir_.Write("tiny", Safetensors({tiny}));
  const Process server(Serve({source, "--precision=fp8"}));
  const Finished finished = Against(server, source, {"--json=-", "--bag=1"});
  ASSERT_EQ(finished.code, 0);
  EXPECT_THAT(double(nlohmann::json::parse(finished.out)["verified"]["largest_error"]),
              testing::AllOf(testing::Gt(0.01), testing::Lt(0.0625)));

  Packed(std::vector{SourceOf(tiny, Precision::kFp8)}, Path("zeros"));  // With no calibration.
  EXPECT_THAT(Fault(Against(Process(Serve({Path("zeros")})), source)),
              HasSubstr("column 0 is 0, but"));
}

TEST_F(Verify, AServerThatIsStuckOnAnOldDeltaOrVersionFails) {
  folder_.Publish(1, version_);
  const Process server(Serve({"--config", NeverPolling()}));
  EXPECT_EQ(Against(server, folder_.path()).code, 0);
  folder_.Publish(2, version_);
  EXPECT_THAT(Fault(Against(server, folder_.path())),
              HasSubstr("has not reached version 2 with delta 0"));
  EXPECT_EQ(Against(server, folder_.path(), {"--model-version=1"}).code, 0);
  folder_.AddDelta(1, 1, SetRows("a", {1}, 4, 9));
  EXPECT_THAT(Fault(Against(server, folder_.path(), {"--model-version=1"})),
              HasSubstr("it answers from version 1 with delta 0"));
}

TEST_F(Verify, AReplyThatCannotBeCheckedFails) {
  folder_.Publish(1, version_);
  folder_.AddDelta(1, 1, SetRows("a", {1}, 4, 9));
  const Process server(Serve({"--config", NeverPolling()}));
  EXPECT_THAT(Fault(Against(server, folder_.path() / "1/model.safetensors")),
              HasSubstr("5 answers could not be checked"));
}

}  // namespace
}  // namespace hotrow::test
