// `hotrow pack`, and serving from a cache, as a user does them.

#include <csignal>

#include "base/text.h"
#include "base/units.h"
#include "tests/cli/commands.h"
#include "tests/support/client.h"

namespace hotrow::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

class CacheCommands : public Commands {
 protected:
  // For `big_`, with these keys for its cache and for its table.
  std::string Config(const std::string& cache, const std::string& table = "") const {
    return dir_.Write(
        "c.yaml", fmt::format("models:\n- name: m\n  checkpoint: big.safetensors\n  cache: {{{}}}\n"
                              "  tables: [{{name: t, placement: cached, {}}}]",
                              cache, table));
  }

  static double Count(const Process& server, const std::string& what) {
    return Metric(server.Port("metrics"),
                  "hotrow_cache_" + what + R"(_total{model="m",table="t"})");
  }

  static std::string Stop(Process& server) {
    server.Signal(SIGTERM);
    EXPECT_EQ(server.Wait(), 0);
    return server.err();
  }

  const std::string big_ =
      dir_.Write("big.safetensors", Safetensors({CountingMatrix("t", 1000, 8)}));
};

TEST_F(CacheCommands, TheRefusalGivesAPackCommandWhoseFileServesWithNoConfig) {
  const std::string config =
      Config("", "precision: int4, pooling: mean, features: [a], unknown_ids: last_row, tensor: t");
  const std::string complaint = Complaint(Hotrow(Serve({"--config", config, "--device=cpu"})));
  const std::string packed = Path("big.packed.safetensors");
  ASSERT_THAT(complaint, testing::EndsWith(
                             fmt::format("hotrow pack --config {} --output {}\n", config, packed)));
  ASSERT_EQ(Hotrow({"pack", "--config", config, "--output", packed}).code, 0);
  EXPECT_THAT(Hotrow({"inspect", packed}).out,
              AllOf(ContainsRegex("t +1000 +8 +packed int4 +int4 +8000 .* cached +mean +a\n"),
                    HasSubstr("cache: tinylfu, 112 rows")));
  for (const auto& arguments : {std::vector{packed}, {packed, "--config", config}}) {
    const Process server(Serve(arguments));
    EXPECT_THAT(Lookup(server, {"a=1,5000", "--columns=1"}).out, ContainsRegex("a.0. +501 "));
  }
}

TEST_F(CacheCommands, PackDestroysNothing) {
  const auto pack = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"pack", big_, "--precision=int8"});
    return Hotrow(arguments);
  };
  const std::string other = dir_.Write("other", "precious");
  EXPECT_THAT(Complaint(pack({"-o", big_, "--force"})), HasSubstr("is one of the inputs"));
  EXPECT_THAT(Complaint(pack({"-o", other})), HasSubstr("--force"));
  EXPECT_THAT(Complaint(pack({"-o", Path("no/such")})), HasSubstr("no/such: No such file"));
  EXPECT_THAT(Complaint(pack({"-o", other, "--model=x"})), HasSubstr("unknown model 'x'"));
  EXPECT_EQ(Must(ReadFile(other, kKiB)), "precious");
  EXPECT_EQ(pack({"-o", other, "--force"}).code, 0);
  EXPECT_THAT(Hotrow({"inspect", other}).out, HasSubstr("packed int8"));
}

TEST_F(CacheCommands, PackSparesEveryFileOfAnIndex) {
  const std::string dense =
      dir_.Write("dense.safetensors", Safetensors({{{"b", "F32", {1}}, "1234"}}));
  const std::string index = dir_.Write(
      "m.index.json", R"({"weight_map": {"t": "big.safetensors", "b": "dense.safetensors"}})");
  EXPECT_THAT(Complaint(Hotrow({"pack", index, "--ignore=b", "-o", dense, "--force"})),
              HasSubstr("is one of the inputs"));
}

TEST_F(CacheCommands, IdsAreFoundBesideAnIndexAndSparedAndGiveWayToAnotherMap) {
  const auto npy = [](const std::vector<int64_t>& ids) {
    const std::string header = "{'descr': '<i8', 'fortran_order': False, 'shape': (2,), }\n";
    return fmt::format("\x93NUMPY\1{0}{1}{0}{2}{3}", '\0', static_cast<char>(header.size()), header,
                       BytesOf(ids));
  };
  const auto config = [&](const char* checkpoint, const std::string& map) {
    return dir_
        .Write("c.yaml", fmt::format("models: [{{name: m, checkpoint: {0}, tables: [{{name: t, "
                                     "id_map: {1}, id_tensor: {1}.npy}}]}}]",
                                     checkpoint, map))
        .string();
  };
  dir_.Write("parts/1", Safetensors({CountingMatrix("t", 2)}));
  dir_.Write("m.json", R"({"weight_map": {"t": "parts/1"}})");
  const std::string keys = dir_.Write("keys.npy", npy({0, 1}));
  dir_.Write("remap.npy", npy({1, 0}));
  const std::string keyed = config("m.json", "keys");
  EXPECT_THAT(Complaint(Hotrow({"pack", "--config", keyed, "-o", keys, "--force"})),
              HasSubstr("is one of the inputs"));
  EXPECT_EQ(Hotrow({"pack", "--config", keyed, "-o", Path("keyed")}).code, 0);

  const Process server(Serve({"--config", config("keyed", "remap")}));
  EXPECT_THAT(Lookup(server, {"t=0", "--columns=1"}).out, ContainsRegex("t.0. +2 "));
}

TEST_F(CacheCommands, MetricsAreExactAndARestartIsWarmOnAnyDevice) {
  const std::string config = Config("size: 1KiB, policy: tinylfu, state_file: state");
  bool warm = false;
  for (const std::string device : {"cpu", "emulator32", "emulator64", "cpu"}) {
    Process server(Serve({"--config", config, "--device", device}));
    EXPECT_THAT(Lookup(server, {"t=1,2,-1,2", "--columns=1"}).out, ContainsRegex("t.0. +8 "));
    Lookup(server, {"t=1"});
    EXPECT_EQ(Count(server, "hits"), warm ? 4 : 1);
    EXPECT_EQ(Count(server, "misses"), warm ? 0 : 3);
    const uint16_t port = server.Port("metrics");
    EXPECT_EQ(Metric(port, R"(hotrow_cache_fetched_rows_total{model="m"})"), warm ? 0 : 2);
    EXPECT_EQ(Metric(port, R"(hotrow_cache_evictions_total{model="m"})"), 0);
    EXPECT_EQ(Metric(port, R"(hotrow_cache_capacity_rows{model="m"})"), 32);
    EXPECT_EQ(Metric(port, R"(hotrow_cache_hit_ratio{model="m"})"), warm ? 1 : 0.25);
    for (const char* factor : {"0.5", "1", "2", "4"}) {
      EXPECT_EQ(
          Metric(port,
                 fmt::format(R"(hotrow_cache_predicted_hit_ratio{{model="m",size_factor="{}"}})",
                             factor)),
          warm ? 1 : 0.25);
    }
    EXPECT_EQ(Metric(port, R"(hotrow_stage_duration_seconds_count{model="m",stage="fetch"})"),
              warm ? 0 : 1);
    EXPECT_THAT(Stop(server), testing::Not(HasSubstr("level=warning msg=\"the cache")));
    warm = true;
  }
}

TEST_F(CacheCommands, ADamagedOrStaleStateFileMeansAColdStartAndAWarning) {
  const std::string config = Config("state_file: state");
  dir_.Write("state", "hotrowCS");
  for (const char* reason : {"cut short", "stale"}) {
    Process server(Serve({"--config", config}));
    Lookup(server, {"t=1"});
    EXPECT_EQ(Count(server, "misses"), 1);
    EXPECT_THAT(Stop(server),
                ContainsRegex(fmt::format("level=warning msg=.the cache starts cold.*{}", reason)));
    dir_.Write("big.safetensors", Safetensors({CountingMatrix("t", 999, 8)}));
  }
}

TEST_F(CacheCommands, AStateFileCannotBeAnythingElse) {
  for (const std::string name : {"big.safetensors", "./c.yaml", "."}) {
    EXPECT_THAT(Complaint(Hotrow(Serve({"--config", Config("state_file: " + name)}))),
                HasSubstr("cache.state_file would replace"));
  }
  for (const std::string name : {"no/such", "shop.safetensors"}) {
    Process server(Serve({"--config", Config("state_file: " + name)}));
    Lookup(server, {"t=1"});
    EXPECT_THAT(Stop(server),
                AllOf(HasSubstr("hot rows cannot be saved"), HasSubstr("hot rows not saved")));
  }
  EXPECT_EQ(Hotrow({"inspect", Path("shop.safetensors")}).code, 0);
}

TEST_F(CacheCommands, ATableWhoseFileIsTruncatedServesOnlyItsCachedRowsAndNamesIt) {
  const Process server(Serve({"--config", Config(""), "--device=cpu"}));
  ASSERT_EQ(Lookup(server, {"t=999"}).code, 0);
  std::filesystem::resize_file(big_, 1000);
  EXPECT_THAT(Complaint(Lookup(server, {"t=998"})),
              ContainsRegex("UNAVAILABLE: table 't' cannot be read: .*big.safetensors: truncated"));
  EXPECT_EQ(Lookup(server, {"t=999"}).code, 0);
  EXPECT_THAT(server.err(), HasSubstr("level=error msg=\"lookups are failing\""));
}

}  // namespace
}  // namespace hotrow::test
