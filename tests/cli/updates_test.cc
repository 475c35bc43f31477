// New versions and deltas, in real processes under load.

#include <future>
#include <numeric>

#include "hotrow/client.h"
#include "tests/cli/cluster.h"

namespace hotrow::test {
namespace {

using testing::HasSubstr;

constexpr const char* kRequestsServed =
    R"(hotrow_requests_total{code="OK",model="m",origin="client"})";

class Updates : public ClusterCommands {
 protected:
  void Publish(uint64_t version) const {
    Random random(version);
    folder_.Publish(version, Safetensors({RandomMatrix("a", 200, 32, random),
                                          RandomMatrix("b", 200, 8, random)}));
  }

  void AddDelta(uint64_t version, uint64_t delta) const {
    std::vector<int64_t> ids(20);
    std::iota(ids.begin(), ids.end(), static_cast<int64_t>(delta * 7));
    folder_.AddDelta(version, delta,
                     SetRows(delta % 2 == 0 ? "a" : "b", ids, delta % 2 == 0 ? 32 : 8,
                             static_cast<float>(delta)));
  }

  static void Nudge(const Replica& replica, const std::string& gauge, uint64_t value) {
    replica.process->Signal(SIGHUP);
    ASSERT_TRUE(Eventually([&] {
      return replica.Metric(gauge + R"({model="m"})") == static_cast<double>(value);
    })) << gauge;
    const double before = replica.Metric(kRequestsServed);
    ASSERT_TRUE(Eventually([&] { return replica.Metric(kRequestsServed) > before + 5; }));
  }

  VersionsDir folder_;
};

TEST_F(Updates, AStaggeredRolloutWithDeltasAndARollbackFailsAndMixesNothing) {
  Publish(1);
  Configure(2, 1,
            fmt::format("poll_interval: 1h\nmodels: [{{name: m, checkpoint: {}, tables: [{{name: "
                        "a, sharding: row, precision: int8}}, "
                        "{{name: b, sharding: row, placement: cached}}]}}]",
                        folder_.path().native()));
  StartAll();
  const auto load = StartLoad(
      fmt::format("ipv4:{},{}", replicas_[0].target(), replicas_[1].target()), folder_.path(),
      {"--samples=2", "--bag=4", "--workload=uniform", "--verify-samples=2000"});
  for (uint64_t version = 2; version <= 5; ++version) {
    Publish(version);
    for (const size_t shard : {version % 2, 1 - version % 2})
      Nudge(replicas_[shard], "hotrow_model_version", version);
    for (uint64_t delta = 1; delta <= 4; ++delta) {
      AddDelta(version, delta);
      for (const Replica& replica : replicas_) Nudge(replica, "hotrow_last_delta", delta);
    }
  }
  folder_.Publish(6, "corrupt");
  Nudge(replicas_[0], "hotrow_refused_versions", 1);
  remove(folder_.path() / "5/READY");
  for (const Replica& replica : replicas_) Nudge(replica, "hotrow_model_version", 4);
  folder_.Write("5/READY", "");
  ExpectFlawless(*load);
  EXPECT_GT(replicas_[0].Metric(R"(hotrow_last_delta_timestamp_seconds{model="m"})"), 1e9);
}

TEST_F(Updates, WaitForReturnsOnceEveryShardHasTheDelta) {
  using namespace std::chrono_literals;
  Publish(1);
  Configure(2, 1,
            fmt::format("poll_interval: 1h\nmodels: [{{name: m, checkpoint: {}}}]",
                        folder_.path().native()));
  StartAll();
  const auto client = Must(client::Client::Connect(replicas_[0].target()));
  Must(client.WaitFor("m", 1, 0));
  EXPECT_THAT(client.WaitFor("other", 1, 0), IsError(Code::kNotFound));
  EXPECT_THAT(client.WaitFor("m", 2, 0, 200ms), IsError(Code::kDeadlineExceeded, "version 2"));
  AddDelta(1, 1);
  EXPECT_THAT(client.WaitFor("m", 1, 1, 200ms), IsError(Code::kDeadlineExceeded, "at delta 0"));
  replicas_[1].process->Signal(SIGHUP);  // The other shard hears of the delta from this one.
  Must(client.WaitFor("m", 1, 1));
  EXPECT_EQ(replicas_[0].Metric(R"(hotrow_last_delta{model="m"})"), 1);
}

TEST_F(Updates, WaitForSaysWhatItSawBeforeItsLastCallRanOutOfTime) {
  using namespace std::chrono_literals;
  Publish(1);
  const std::string config =
      fmt::format("models: [{{name: m, checkpoint: {}}}]", folder_.path().native());
  const Process server(Serve({"--config", folder_.Write("c.yaml", config)}));
  const auto client = Must(client::Client::Connect(fmt::format("127.0.0.1:{}", server.Port()),
                                                   {.channel = {.ping_timeout = 1min}}));
  auto waited = std::async(std::launch::async, [&] { return client.WaitFor("m", 1, 1, 2s); });
  ASSERT_TRUE(Eventually([&] { return Metric(server.Port("metrics"), kRequestsServed) >= 2; }));
  server.Signal(SIGSTOP);
  EXPECT_THAT(waited.get(), IsError(Code::kDeadlineExceeded, "at delta 0"));
}

TEST_F(Updates, VerifyingNoticesADeltaThatTheServerHasWrong) {
  Publish(1);
  AddDelta(1, 1);
  const auto config = folder_.Write("c.yaml", "poll_interval: 1h");
  const Process server(Serve({folder_.path(), "--config", config}));
  const std::vector<std::string> verify = {
      "loadtest",           fmt::format("--target=127.0.0.1:{}", server.Port()),
      "--duration=300ms",   "--warm-up=0",
      "--workload=uniform", "--verify",
      folder_.path()};
  EXPECT_EQ(Hotrow(verify).code, 0);
  folder_.AddDelta(1, 1, SetRows("b", {7}, 8, 1));
  EXPECT_THAT(Complaint(Hotrow(verify)), HasSubstr("but the checkpoint gives"));
}

}  // namespace
}  // namespace hotrow::test
