// Reloading the config, in real processes.

#include <set>

#include "base/text.h"
#include "tests/cli/cluster.h"
#include "tests/support/sanitized.h"

namespace hotrow::test {
namespace {

using testing::HasSubstr;

constexpr const char* kApplied = R"(hotrow_config_reloads_total{result="applied"})";
constexpr const char* kRefused = R"(hotrow_config_reloads_total{result="refused"})";

// The name and labels of every series that a server exports.
std::set<std::string> SeriesOf(const Process& server) {
  std::set<std::string> series;
  const std::string page = Scrape(server.Port("metrics"));
  for (const std::string_view line : Split(page, '\n')) {
    if (line.starts_with("hotrow_")) series.emplace(line.substr(0, line.rfind(' ')));
  }
  return series;
}

// The parameter is the number of shards.
class ManyReloads : public ClusterCommands, public testing::WithParamInterface<size_t> {
 protected:
  ManyReloads() {
    Random random(1);
    dir_.Write("steady.safetensors", Safetensors({RandomMatrix("a", 2000, 32, random)}));
    dir_.Write("other.safetensors", Safetensors({CountingMatrix("a", 131'072, 64)}));  // 32 MiB.
  }

  // The model under load, and then others, which are named and set up as in `others`.
  static std::string ConfigWith(const std::vector<std::string>& others) {
    std::string text =
        "poll_interval: 50ms\ndefault_model: steady\nmodels:\n"
        "  - {name: steady, checkpoint: steady.safetensors, tables: [{name: a, sharding: row}]}";
    for (const std::string& other : others) {
      text += fmt::format(
          "\n  - {{name: {}, checkpoint: other.safetensors, tables: [{{name: a, sharding: row}}]}}",
          other);
    }
    return text;
  }

  // Every shard must then answer for `model`, with rows 0 and 1 of other.safetensors pooled to
  // `value`.
  void Reload(const std::vector<std::string>& others, const std::string& model = "",
              float value = 0) {
    Reconfigure(ConfigWith(others));
    ++reloads_;
    for (const Replica& replica : replicas_) replica.process->Signal(SIGHUP);
    for (const Replica& replica : replicas_)
      ASSERT_TRUE(Eventually([&] { return replica.Metric(kApplied) == reloads_; }))
          << replica.process->err();
    for (size_t i = 0; i < replicas_.size() && !model.empty(); ++i) {
      const auto request =
          ParseRequest("features: 'a' lengths: 2 ids: [0, 1] model: '" + model + "'");
      EXPECT_EQ(FloatsOf(Must(Client(replicas_[i].port.number()).Lookup(request)).tensors(0))[0],
                value);
    }
  }

  // Five reloads, which end with the first config.
  void AddChangeAndRemove(const std::string& name) {
    const std::string cached = name + "-cached, placement: cached, cache: {reader: pread}";
    Reload({name}, name, 3);
    Reload({name, cached}, name + "-cached", 3);
    Reload({name + ", pooling: mean", cached}, name, 1.5);
    Reload({cached + ", pooling: mean"}, name + "-cached", 1.5);
    Reload({});
  }

  int reloads_ = 0;
};

TEST_P(ManyReloads, FailNoRequestAndLeaveNothingBehind) {
  Configure(GetParam(), 1, ConfigWith({}));
  StartAll();
  std::string target = "ipv4:" + replicas_[0].target();
  if (GetParam() > 1) target += "," + replicas_[1].target();
  const auto load =
      StartLoad(target, Path("steady.safetensors"),
                {"--samples=2", "--bag=4", "--workload=uniform", "--verify-samples=2000"});
  struct Baseline {
    size_t memory;
    size_t threads;
    std::set<std::string> series;
  };
  std::vector<Baseline> before;
  for (const Replica& replica : replicas_) {
    const std::string served = R"(hotrow_requests_total{code="OK",model="steady",origin="client"})";
    ASSERT_TRUE(Eventually([&] { return replica.Metric(served) > 200; })) << load->err();
    before.push_back({replica.process->AnonymousMemory(), replica.process->Threads(),
                      SeriesOf(*replica.process)});
  }

  for (int round = 0; round < 10; ++round) AddChangeAndRemove(fmt::format("model{}", round));

  for (size_t i = 0; i < replicas_.size(); ++i) {
    const Process& server = *replicas_[i].process;
    // malloc keeps a few hundred KiB in each arena that a thread has used. One model that was left
    // behind would take at least 16 MiB.
    const size_t most = before[i].memory + 12 * kMiB;
    EXPECT_TRUE(kSanitized || Eventually([&] { return server.AnonymousMemory() <= most; }));
    EXPECT_TRUE(Eventually([&] { return server.Threads() == before[i].threads; }));
    EXPECT_EQ(SeriesOf(server), before[i].series);
    EXPECT_EQ(replicas_[i].Metric(kRefused), 0);
    fmt::print("shard {}, over {} reloads: {} to {}, {} to {} threads, {} to {} series\n", i,
               reloads_, FormatSize(before[i].memory), FormatSize(server.AnonymousMemory()),
               before[i].threads, server.Threads(), before[i].series.size(),
               SeriesOf(server).size());
  }
  ExpectFlawless(*load);
}

INSTANTIATE_TEST_SUITE_P(Shards, ManyReloads, testing::Values(1, 2));

class Reloads : public ClusterCommands {
 protected:
  // Replaces the config as Kubernetes does a ConfigMap's: by pointing a link at another folder.
  void SwapConfig(const std::string& yaml) {
    const std::string folder = fmt::format("..{}", ++swaps_);
    create_directory(dir_.path() / folder);
    dir_.Write(folder + "/hotrow.yaml", "poll_interval: 20ms\n" + yaml);
    create_directory_symlink(folder, dir_.path() / "..new");
    rename(dir_.path() / "..new", dir_.path() / "..data");
    if (swaps_ == 1) create_symlink("..data/hotrow.yaml", dir_.path() / "hotrow.yaml");
  }

  const std::string shop_ = "{name: shop, checkpoint: shop.safetensors}";
  int swaps_ = 0;
};

TEST_F(Reloads, ASwappedConfigIsSeenAtAPollAndABadOneChangesNothing) {
  SwapConfig("models: [" + shop_ + "]");
  const Process server(Serve({"--config", Path("hotrow.yaml")}));
  const auto metric = [&](const char* series) { return Metric(server.Port("metrics"), series); };
  const Client client(server.Port());
  const uint64_t fingerprint = Must(client.Describe()).models(0).fingerprint();
  const auto request = ParseRequest("features: 'item' lengths: 2 ids: [0, 1]");

  double refused = 0;
  for (const auto& [yaml, cause] : std::vector<std::pair<std::string, std::string>>{
           {"models: [", "invalid YAML"},
           {"", "there is no model"},
           {"default_model: shoe\nmodels: [" + shop_ + "]", "did you mean 'shop'"},
           {"models: [{name: new, checkpoint: absent.safetensors}]", "absent.safetensors"}}) {
    SwapConfig(yaml);
    ++refused;
    ASSERT_TRUE(Eventually([&] { return server.err().find(cause) != std::string::npos; })) << yaml;
    EXPECT_EQ(metric(kRefused), refused);
    EXPECT_EQ(metric("hotrow_config_refused"), 1);
    EXPECT_EQ(Must(client.Lookup(request)).fingerprint(), fingerprint);
  }

  SwapConfig(
      "shards: ['a:1', 'b:1']\nthreads: 7\nlimits: {max_in_flight_size: 2Gi}\ndrain_timeout: "
      "20000ms\nlisten: 127.0.0.1:1\n"
      "models: [{name: shop, checkpoint: shop.safetensors, pooling: mean}]");
  ASSERT_TRUE(Eventually([&] { return server.err().find("config applied") != std::string::npos; }));
  EXPECT_THAT(server.err(),
              HasSubstr("need a restart\" keys=threads,limits.max_in_flight_size,shards\n"));
  EXPECT_EQ(metric("hotrow_config_refused"), 0);
  EXPECT_EQ(metric("hotrow_config_restart_needed"), 1);
  const v1::LookupResponse reply = Must(client.Lookup(request));
  EXPECT_EQ(FloatsOf(reply.tensors(0))[0], 1.5);
  EXPECT_NE(reply.fingerprint(), fingerprint);
  EXPECT_EQ(reply.fingerprint(), Must(client.Describe()).models(0).fingerprint());
}

TEST_F(Reloads, AModelWithNoVersionYetIsWaitedForWhileTheOthersServe) {
  const VersionsDir folder;
  SwapConfig(fmt::format("default_model: late\nmodels: [{}, {{name: late, checkpoint: {}}}]", shop_,
                         folder.path().native()));
  const Process server(Serve({"--config", Path("hotrow.yaml")}));
  const Client client(server.Port());
  EXPECT_EQ(Must(client.Health("")), HealthResponse::SERVING);
  EXPECT_EQ(Must(client.Describe()).default_model(), "late");
  EXPECT_EQ(Metric(server.Port("metrics"), R"(hotrow_loaded_versions{model="late"})"), 0);
  Must(client.Lookup(ParseRequest("model: 'shop' features: 'item' lengths: 1 ids: 0")));
  const auto request = ParseRequest("features: 'a' lengths: 1 ids: 0");
  EXPECT_THAT(client.Lookup(request).status(),
              IsError(Code::kUnavailable, "'late' has no version yet"));

  folder.Publish(1, Safetensors({CountingMatrix("a")}));
  EXPECT_TRUE(Eventually([&] { return client.Lookup(request).ok(); }));
}

TEST_F(Reloads, AChangeToTheModelUnderLoadFailsNoRequestWhileShardsTakeItInTurn) {
  const auto config = [](const char* sharding) {
    return fmt::format(
        "poll_interval: 1h\nmodels: [{{name: shop, checkpoint: shop.safetensors, tables: "
        "[{{name: item, sharding: {0}}}, {{name: user, sharding: {0}}}]}}]",
        sharding);
  };
  Configure(2, 1, config("row"));
  StartAll();
  const auto load =
      StartLoad(fmt::format("ipv4:{},{}", replicas_[0].target(), replicas_[1].target()),
                checkpoint_, {"--samples=2", "--bag=4", "--workload=uniform"});
  const auto await_requests = [&] {
    const std::string served = R"(hotrow_requests_total{code="OK",model="shop",origin="client"})";
    for (const Replica& replica : replicas_) {
      const double before = replica.Metric(served);
      ASSERT_TRUE(Eventually([&] { return replica.Metric(served) > before + 20; }));
    }
  };
  int reloads = 0;
  for (const char* sharding : {"column", "table", "row"}) {
    Reconfigure(config(sharding));
    ++reloads;
    for (const int shard : {reloads % 2, 1 - reloads % 2}) {
      replicas_[shard].process->Signal(SIGHUP);
      ASSERT_TRUE(Eventually([&] { return replicas_[shard].Metric(kApplied) == reloads; }));
      await_requests();
    }
  }
  for (const Replica& replica : replicas_) {
    ASSERT_TRUE(Eventually([&] {
      replica.process->Signal(SIGHUP);
      return replica.process->err().find("every shard has the new settings") != std::string::npos;
    }));
  }
  await_requests();
  ExpectFlawless(*load);
}

}  // namespace
}  // namespace hotrow::test
