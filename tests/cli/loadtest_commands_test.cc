// `hotrow loadtest` against a real server.

#include <sys/stat.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/system/file.h"
#include "base/units.h"
#include "nlohmann/json.hpp"
#include "tests/cli/commands.h"
#include "tests/support/client.h"

namespace hotrow::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

constexpr const char* kRequestsAnswered =
    R"(hotrow_requests_total{code="OK",model="shop",origin="client"})";

class LoadTestCommands : public Commands {
 protected:
  static std::vector<std::string> Against(const Process& server, std::vector<std::string> flags) {
    flags.insert(flags.begin(),
                 {"loadtest", fmt::format("--target=127.0.0.1:{}", server.Port()), "--warm-up=0"});
    return flags;
  }

  static Finished Briefly(const Process& server, std::vector<std::string> flags) {
    flags.emplace_back("--duration=300ms");
    return Hotrow(Against(server, flags));
  }

  static nlohmann::json Passing(const Process& server, std::vector<std::string> flags) {
    flags.insert(flags.end(), {"--json=-", "--max-errors=0"});
    const Finished finished = Briefly(server, flags);
    EXPECT_EQ(finished.code, 0) << finished.err;
    return nlohmann::json::parse(finished.out);
  }

  std::string Read(const std::string& name) const { return Must(ReadFile(Path(name), kMiB)); }
};

TEST_F(LoadTestCommands, ItsCountsAreTheServers) {
  const Process server(Serve({checkpoint_}));
  const Finished finished = Briefly(server, {"--json", Path("r.json"), "--html", Path("r.html")});
  EXPECT_EQ(finished.code, 0);
  EXPECT_THAT(finished.out, ContainsRegex("P99.9 .*\n +8 in flight +[0-9]+ +0 "));
  EXPECT_THAT(Read("r.html"), HasSubstr("<svg"));
  const auto json = nlohmann::json::parse(Read("r.json"));
  EXPECT_EQ(json["errors"], 0);
  EXPECT_TRUE(Eventually(
      [&] { return json["requests"] == Metric(server.Port("metrics"), kRequestsAnswered); }));
  EXPECT_NEAR(
      double(json["server"]["ids_per_batch"]) / double(json["server"]["requests_per_batch"]), 640,
      64);
  EXPECT_GT(json["server"]["cpu_seconds_per_request"], 0);
  EXPECT_TRUE(json["server"]["hit_ratio"].is_null());
}

TEST_F(LoadTestCommands, EveryWorkloadVerifiesOnEveryKindOfTable) {
  Random random(1);
  const std::string model = dir_.Write(
      "m.safetensors",
      Safetensors({RandomMatrix("a", 50, 9, random), RandomMatrix("b", 400, 32, random)}));
  const Process server(Serve({"--config", dir_.Write("c.yaml", R"(
models:
- name: m
  checkpoint: m.safetensors
  tables:
  - {name: a, features: [x, y], precision: int4, pooling: mean, unknown_ids: last_row}
  - {name: again, tensor: a, features: [x], precision: fp8, weights: ignored, unknown_ids: zero}
  - {name: b, pooling: none, placement: cached})")}));
  const std::string trace = dir_.Write("t.csv", "x,y,b\n1 -1 999,,3\n,7|8,-1 4\n");
  for (std::vector<std::string> flags : std::vector<std::vector<std::string>>{
           {"--workload=uniform", "--weighted"},
           {"--workload=drift", "--dtype=bfloat16"},
           {"--workload=candidates", "--dtype=float16", "--rate=200"},
           {"--trace", trace}}) {
    flags.insert(flags.end(), {"--verify", model, "--verify-samples=5", "--samples=3"});
    const auto json = Passing(server, flags);
    EXPECT_EQ(json["verified"]["checked"], 5);
    EXPECT_EQ(json["verified"]["wrong"], 0);
    EXPECT_GT(json["server"]["hit_ratio"], 0);
  }
}

TEST_F(LoadTestCommands, AClickLogIsReplayedByItsHexColumns) {
  const Process server(Serve({checkpoint_}));
  const std::string log = dir_.Write("log", "0\t5\t68fd1e64\t\n1\t-2\t\ta73ee510\n");
  EXPECT_THAT(Complaint(Briefly(server, {"--trace", log})), HasSubstr("--hex 3-4"));
  const auto json =
      Passing(server, {"--trace", log, "--hex=3,4", "--wrap-ids", "--verify", checkpoint_});
  EXPECT_THAT(json["workload"].get<std::string>(),
              HasSubstr("2 records: 16 samples of 2 features, about 16 ids"));
}

TEST_F(LoadTestCommands, APauseOfTheGeneratorPastTheEndDelaysRequestsAndFailsNone) {
  const Process server(Serve({checkpoint_}));
  Process load(Against(server, {"--rate=20", "--samples=1", "--duration=1s", "--timeout=60s",
                                "--max-errors=0", "--json=-"}));
  ASSERT_TRUE(Eventually([&] { return Metric(server.Port("metrics"), kRequestsAnswered) > 0; }));
  load.Signal(SIGSTOP);
  std::this_thread::sleep_for(std::chrono::milliseconds(1500));
  load.Signal(SIGCONT);
  EXPECT_EQ(load.Wait(), 0) << load.err();
  EXPECT_EQ(nlohmann::json::parse(load.out())["errors"], 0);
}

TEST_F(LoadTestCommands, DlrmRunsOnWhatSynthMakesAndAnotherSeedFailsToVerify) {
  for (const char* seed : {"1", "2"}) {
    ASSERT_EQ(Hotrow({"synth", Path(seed), "--shape=dlrm", "--scale=0.00001", "--seed", seed}).code,
              0);
  }
  EXPECT_THAT(Hotrow({"inspect", Path("1/model.safetensors")}).out,
              ContainsRegex("t00 +400 +128 .*t01 +1 .*t10 +31 "));
  const Process server(Serve({Path("1/model.safetensors")}));
  EXPECT_THAT(std::string(Passing(server, {"--workload=dlrm", "--samples=1", "--verify-samples=2",
                                           "--verify", Path("1/model.safetensors")})["workload"]),
              HasSubstr("214 ids"));
  const Finished wrong = Briefly(server, {"--verify", Path("2/model.safetensors")});
  EXPECT_EQ(wrong.code, 3);
  EXPECT_THAT(Complaint(wrong), HasSubstr("were wrong (feature 't00': row 0, column 0"));
}

TEST_F(LoadTestCommands, AMissedTargetFailsButStillReports) {
  const Process server(Serve({checkpoint_}));
  const Finished finished = Briefly(server, {"--max-p99=1us", "--concurrency=1,2", "--json=-"});
  EXPECT_EQ(finished.code, 3);
  EXPECT_THAT(finished.err, HasSubstr("hotrow: at 1 in flight, p99 was"));
  const auto json = nlohmann::json::parse(finished.out);
  EXPECT_EQ(json["passed"], false);
  EXPECT_EQ(json["runs"].size(), 2);
}

TEST_F(LoadTestCommands, ItOutlivesItsServerAndReportsOnCtrlC) {
  Process server(Serve({checkpoint_}));
  Process test(Against(server, {"--duration=60s", "--rate=200", "--json=-"}));
  ASSERT_TRUE(Eventually([&] { return test.err().find("msg=running") != std::string::npos; }));
  server.Signal(SIGKILL);
  ASSERT_TRUE(Eventually([&] { return !test.err().ends_with("errors=0\n"); }));
  test.Signal(SIGINT);
  EXPECT_EQ(test.Wait(), 0);
  const auto json = nlohmann::json::parse(test.out());
  EXPECT_EQ(json["interrupted"], true);
  EXPECT_GT(json["errors_by_status"]["UNAVAILABLE"], 0);
}

TEST_F(LoadTestCommands, ASecondCtrlCEndsOneThatIsStuck) {
  const Process server(Serve({checkpoint_}));
  ASSERT_EQ(mkfifo(Path("pipe").c_str(), 0600), 0);
  Process test(Against(server, {"--trace", Path("pipe")}));
  const std::ofstream never_written(Path("pipe"));
  test.Signal(SIGTERM);
  // If both signals were pending at once, SIGINT would be taken first.
  ASSERT_TRUE(Eventually([&] { return !test.HasPendingSignal(); }));
  test.Signal(SIGINT);
  EXPECT_EQ(test.Wait(), 128 + SIGINT);
}

TEST_F(LoadTestCommands, BadFlagsAreRefusedBeforeAnyLoadAndNothingIsLost) {
  const Process server(Serve({checkpoint_}));
  const std::string trace = dir_.Write("t", "1,2");
  const std::string old = dir_.Write("old.json", "kept");
  for (const auto& [words, flags] : std::map<std::string, std::vector<std::string>>{
           {"cannot be 0", {"--duration=0"}},
           {"not a number from", {"--rate=nan"}},
           {"--samples", {"--samples=-1"}},
           {"requires --max-p99", {"--find-rate"}},
           {"'zipf'", {"--workload=zpif"}},
           {"--trace FILE", {"--workload=trace"}},
           {"0.1%", {"--max-errors=5"}},
           {"unknown model", {"--model=x", "--json", old}},
           {"--verify: it is empty", {"--verify", ""}},
           {"no dense half", {"--score"}},
           {"--score excludes --dtype", {"--score", "--dtype=float16"}},
           {"--score excludes --features", {"--score", "--features=item"}},
           {"use --verify-scores", {"--score", "--verify", checkpoint_}},
           {"--verify-scores requires --score", {"--verify-scores"}},
           {"--dense-shape requires --score", {"--dense-shape=x=1"}},
           {"--verify-samples requires", {"--verify-samples=1"}},
           {"half of the memory", {"--reuse=10000000", "--samples=100000"}},
           {"version 2", {"--model-version=2"}},
           {"No such file", {"--json", Path("no/r.json")}},
           {"is a folder", {"--html", dir_.path()}},
           {"/t is one of the inputs", {"--trace", trace, "--json", trace}},
           {"shop.safetensors is one of", {"--verify", checkpoint_, "--html", checkpoint_}}}) {
    EXPECT_THAT(Complaint(Hotrow(Against(server, flags))), HasSubstr(words));
  }
  EXPECT_EQ(Read("old.json"), "kept");
  EXPECT_EQ(Metric(server.Port("metrics"), R"(hotrow_ids_total{model="shop",table="item"})"), 0);
}

}  // namespace
}  // namespace hotrow::test
