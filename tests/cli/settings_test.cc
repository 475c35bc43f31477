// The flags and model-wide settings that say what a checkpoint's tables mean.

#include "tests/cli/commands.h"

namespace hotrow::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class Settings : public Commands {
 protected:
  std::string Config(const std::string& settings) const {
    return dir_.Write("c.yaml",
                      "models: [{name: m, checkpoint: state.safetensors, " + settings + "}]");
  }

  const std::string state_ = dir_.Write(
      "state.safetensors", Safetensors({CountingMatrix("embedding_bags.a.weight", 1000, 1),
                                        CountingMatrix("embedding_bags.b.weight", 10, 1)}));
};

TEST_F(Settings, NoCommandTakesAStateDictUntilItsPoolingIsStated) {
  for (const std::vector<std::string>& command :
       {Serve({state_}), {"inspect", state_}, {"pack", state_, "--output", Path("out")}}) {
    EXPECT_THAT(Complaint(Hotrow(command)), HasSubstr("'a', 'b': pass --pooling MODE"));
  }
}

TEST_F(Settings, PackingKeepsWhatWasStatedAndWhatWasNot) {
  ASSERT_EQ(Hotrow({"pack", "--pooling", "mean", "--pooling", "b=sum", "--weights", "b=required",
                    "--padding-id", "a=0", state_, "--output", Path("packed")})
                .code,
            0);
  const Process server(Serve({Path("packed")}));
  EXPECT_THAT(Lookup(server, {"a=1,3,0,-1", "b=1:2"}).out, ContainsRegex("a.0. +3\n +b.0. +4\n"));
  EXPECT_THAT(Complaint(Lookup(server, {"a=1:0.5"})), HasSubstr("--weights"));
  EXPECT_THAT(Complaint(Lookup(server, {"a=1:1", "b=1"})), HasSubstr("'b' requires weights"));
}

TEST_F(Settings, ATablesOwnComesFirstThenTheModelsThenTheFiles) {
  const std::string config =
      Config("pooling: mean, precision: int8, tables: [{name: a, precision: fp16}, {name: b}]");
  EXPECT_THAT(Hotrow({"inspect", "--config", config}).out,
              ContainsRegex("a .*fp16 .*mean.*b .*int8 .*mean"));
  EXPECT_THAT(Hotrow({"inspect", "--config", config, "--precision=int4", "--pooling=a=none"}).out,
              ContainsRegex("a .*fp16 .*none.*b .*int4 .*mean"));
  EXPECT_THAT(Hotrow({"inspect", "--config", config, "--precision=a=bf16"}).out,
              ContainsRegex("a .*bf16 .*b .*int8"));
}

TEST_F(Settings, AModelsPoolingLeavesAPackedSequenceUnpooled) {
  ASSERT_EQ(
      Hotrow({"pack", state_, "--pooling=a=none", "--pooling=b=sum", "--output", Path("p")}).code,
      0);
  EXPECT_THAT(Hotrow({"inspect", Path("p"), "--pooling=mean"}).out,
              ContainsRegex("a .*none.*b .*mean"));
}

TEST_F(Settings, AFlagThatCannotTakeEffectIsAnError) {
  const std::string config = Config("tables: [{name: a, pooling: sum}]");
  for (const auto& [flag, why] : {std::pair("--pooling=mean", "--pooling would change nothing"),
                                  {"--pooling=b=mean", "the config does not list"},
                                  {"--pooling=max", "--pooling: unknown value 'max'"},
                                  {"--padding-id=-1", "not an id from 0"},
                                  {"--padding-id=1000", "has 1000 ids"}}) {
    EXPECT_THAT(Complaint(Hotrow({"inspect", "--config", config, flag})), HasSubstr(why));
  }
}

TEST_F(Settings, ANumberOf2To63OrMoreIsUnsignedOnTheCommandLineAndInATrace) {
  const Process server(
      Serve({"--config", Config("tables: [{name: a, pooling: sum, id_map: modulo}]")}));
  EXPECT_THAT(Lookup(server, {"a=9223372036854775813"}).out, ContainsRegex(" 814\n"));
  EXPECT_THAT(Complaint(Lookup(server, {"a=9223372036854775813,-1"})),
              HasSubstr("fit no one type"));

  const auto replay = [&](const std::string& trace) {
    return Hotrow({"loadtest", fmt::format("--target=127.0.0.1:{}", server.Port()), "--warm-up=0",
                   "--duration=200ms", "--max-errors=0", "--verify", state_, "--trace",
                   dir_.Write("t.csv", trace)});
  };
  EXPECT_EQ(replay("9223372036854775813\n18446744073709551615\n").code, 0);
  EXPECT_THAT(Complaint(replay("9223372036854775813\n-1\n")), HasSubstr("t.csv:2: feature 'a'"));
}

TEST_F(Settings, AnExportersFolderIsServedWithItsConfig) {
  dir_.Write("ranker/model.safetensors", Safetensors({CountingMatrix("a")}));
  EXPECT_THAT(Hotrow({"inspect", Path("ranker")}).out, ContainsRegex("model ranker:.*fp32"));
  dir_.Write("ranker/hotrow.yaml",
             "models: [{name: m, checkpoint: model.safetensors, precision: int8}]");
  EXPECT_THAT(Hotrow({"inspect", Path("ranker")}).out, ContainsRegex("model m:.*int8"));
  EXPECT_THAT(Hotrow({"inspect", Path("ranker"), "--precision=int4"}).out, HasSubstr("int4"));
}

}  // namespace
}  // namespace hotrow::test
