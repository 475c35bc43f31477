// Sharded servers, as real processes that die, freeze and come back.

#include "tests/cli/cluster.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ContainsRegex;
using testing::HasSubstr;

class Cluster : public ClusterCommands {
 protected:
  // Table t0 is on shard 0, and t1 on shard 1.
  void TwoShards(size_t replicas, const std::string& settings = "") {
    ASSERT_EQ(Hotrow({"synth", Path(""), "--tables=5", "--rows=2000", "--dim=96"}).code, 0);
    Configure(2, replicas, settings + R"(
models:
  - name: m
    checkpoint: model.safetensors
    tables:
      - {name: t0, sharding: table, placement: cached}
      - {name: t1, sharding: table, precision: int8, expected_ids: 0}
      - {name: t2, sharding: row, precision: int4, pooling: mean}
      - {name: t3, sharding: column, precision: int4}
      - {name: t4, sharding: replicated})");
  }

  // Replies are large enough that a replica is often killed halfway through one. Bags are short,
  // since their length adds nothing to a reply, and much to the time that verifying it takes.
  std::unique_ptr<Process> LoadAt(const Replica& entry) const {
    return StartLoad(entry.target(), Path("model.safetensors"),
                     {"--samples=256", "--bag=3", "--concurrency=6", "--weighted"});
  }

  static void AwaitPeerCalls(const Replica& replica) {
    const std::string series = R"(hotrow_requests_total{code="OK",model="m",origin="peer"})";
    const double before = replica.Metric(series);
    ASSERT_TRUE(Eventually([&] { return replica.Metric(series) > before + 10; }));
  }

  void Restart(Replica& replica, int signal) {
    // A replica that started after its peers is not connected until their backoff has passed.
    for (const Replica& each : replicas_) {
      if (each.shard == replica.shard) AwaitPeerCalls(each);
    }
    replica.process->Signal(signal);
    EXPECT_EQ(replica.process->Wait(), signal == SIGTERM ? 0 : 128 + signal);
    Start(replica);
    AwaitPeerCalls(replica);
  }

  Finished Ask(const std::string& bag) const {
    return Lookup(*replicas_[0].process, {bag, "--timeout=3s"});
  }
};

TEST_F(Cluster, KillingAndRestartingReplicasFailsNoRequestAtTheOthers) {
  TwoShards(2);
  StartAll();
  const auto first = LoadAt(replicas_[0]);
  const auto second = LoadAt(replicas_[2]);
  for (int round = 0; round < 2; ++round) {
    Restart(replicas_[1], SIGKILL);
    Restart(replicas_[3], SIGKILL);
  }
  ExpectFlawless(*first);
  ExpectFlawless(*second);
}

TEST_F(Cluster, ARollingRestartFailsNoRequest) {
  TwoShards(2);
  StartAll();
  for (const size_t entry : {0, 2}) {
    const auto load = LoadAt(replicas_[entry]);
    Restart(replicas_[2 - entry], SIGTERM);
    Restart(replicas_[3 - entry], SIGTERM);
    ExpectFlawless(*load);
  }
}

TEST_F(Cluster, ConnectionsBetweenShardsAgeOutUnderLoadUnnoticed) {
  TwoShards(1, "max_connection_age: 100ms");
  Start(replicas_[1]);
  std::string config = Must(ReadFile(Path("cluster.yaml"), kMiB));
  dir_.Write("cluster.yaml", config.erase(0, config.find('\n')));
  Start(replicas_[0]);
  ASSERT_TRUE(Eventually([&] { return Ask("t1=1").code == 0; }));
  const auto load = LoadAt(replicas_[0]);
  AwaitPeerCalls(replicas_[1]);
  std::this_thread::sleep_for(1s);
  ExpectFlawless(*load);
}

TEST_F(Cluster, AShardThatIsDownOrFrozenFailsOnlyWhatNeedsItAndComesBack) {
  TwoShards(1, "peer_timeout: 300ms");
  const auto expect_outage = [&](const char* code) {
    EXPECT_THAT(Complaint(Ask("t1=1")), ContainsRegex(fmt::format("({}): shard 1 .ipv4:", code)));
    for (const char* bag : {"t0=1", "t2=0,2", "t4=1"}) EXPECT_EQ(Ask(bag).code, 0) << bag;
  };
  const auto recovers = [&] { return Eventually([&] { return Ask("t1=1").code == 0; }); };

  Start(replicas_[0]);
  EXPECT_EQ(Must(Client(replicas_[0].port.number()).Health("")), HealthResponse::SERVING);
  EXPECT_EQ(replicas_[0].Metric(R"(hotrow_peer_up{shard="1"})"), 0);
  expect_outage("UNAVAILABLE");
  Start(replicas_[1]);
  EXPECT_TRUE(recovers());

  replicas_[1].process->Signal(SIGSTOP);
  EXPECT_THAT(Client(replicas_[0].port.number())
                  .Lookup(ParseRequest("features: 't1' lengths: 1 ids: 1"))
                  .status(),
              IsError(Code::kDeadlineExceeded, "shard 1", "did not answer"));
  expect_outage("DEADLINE_EXCEEDED|UNAVAILABLE");
  EXPECT_TRUE(Eventually([&] { return replicas_[0].Metric(R"(hotrow_peer_up{shard="1"})") == 0; }));
  replicas_[1].process->Signal(SIGCONT);
  EXPECT_TRUE(recovers());

  for (const char* series : {R"(hotrow_peer_requests_total{code="UNAVAILABLE",shard="1"})",
                             R"(hotrow_peer_duration_seconds_count{shard="1"})",
                             R"(hotrow_peer_sent_bytes_total{shard="1"})",
                             R"(hotrow_peer_received_bytes_total{shard="1"})",
                             R"(hotrow_stage_duration_seconds_count{model="m",stage="peers"})"}) {
    EXPECT_GT(replicas_[0].Metric(series), 0) << series;
  }
}

TEST_F(Cluster, APartOnAStreamEndsAtItsDeadlineOrMovesToAnotherReplica) {
  TwoShards(2, "peer_timeout: 500ms");
  StartAll();
  const Client client(replicas_[0].port.number());
  const auto ask = [&] {
    return client.Lookup(ParseRequest("features: 't1' lengths: 1 ids: 1")).status();
  };
  // One request at a time reaches both replicas, though a stream stays with one.
  const std::string series = R"(hotrow_requests_total{code="OK",model="m",origin="peer"})";
  ASSERT_TRUE(Eventually([&] {
    return ask().ok() && replicas_[2].Metric(series) > 0 && replicas_[3].Metric(series) > 0;
  }));

  for (const size_t peer : {2, 3}) replicas_[peer].process->Signal(SIGSTOP);
  EXPECT_THAT(ask(), IsError(Code::kDeadlineExceeded, "shard 1", "did not answer"));
  for (const size_t peer : {2, 3}) replicas_[peer].process->Signal(SIGCONT);

  ASSERT_TRUE(Eventually([&] { return ask().ok(); }));
  replicas_[2].process->Signal(SIGKILL);
  replicas_[2].process->Wait();
  for (int i = 0; i < 20; ++i) EXPECT_THAT(Ask("t1=1").code, 0);
}

TEST_F(Cluster, AnotherCheckpointIsRefusedByName) {
  TwoShards(1);
  Start(replicas_[1]);
  ASSERT_EQ(
      Hotrow({"synth", Path(""), "--tables=5", "--rows=2000", "--dim=96", "--seed=2", "--force"})
          .code,
      0);
  Start(replicas_[0]);
  EXPECT_THAT(Complaint(Ask("t1=1")),
              ContainsRegex("FAILED_PRECONDITION: shard 1 .*checkpoints differ"));
}

TEST_F(Cluster, APartThatDoesNotFitItsTableIsRefused) {
  TwoShards(1);
  Start(replicas_[0]);
  const Client client(replicas_[0].port.number());
  const auto status = [&](const std::string& bytes) {
    return client.Raw("/hotrow.v1.Shard/LookupPart", bytes).status();
  };
  EXPECT_THAT(status("\xff"), IsError(Code::kInvalidArgument, "PartRequest"));
  EXPECT_THAT(status("\x32\x02\x28\x05"), IsError(Code::kInvalidArgument, "item 0"));
  EXPECT_THAT(status("\x0a\x01m"), IsError(Code::kFailedPrecondition, "checkpoints differ"));
}

TEST_F(Cluster, TheShardMustBeNamedAndExist) {
  TwoShards(1);
  EXPECT_THAT(Complaint(Hotrow(Serve({"--config", Path("cluster.yaml")}))),
              HasSubstr("--shard, from 0 to 1"));
  EXPECT_THAT(Complaint(Hotrow(Serve({"--config", Path("cluster.yaml"), "--shard=2"}))),
              HasSubstr("lists 2 shards"));
}

TEST_F(Cluster, InspectGivesTheBytesOfEachShardDeviceAndTier) {
  TwoShards(1);
  const std::string out =
      Hotrow({"inspect", "--config", Path("cluster.yaml"), "--device=cuda:0,1"}).out;
  EXPECT_THAT(out, ContainsRegex("t1 +table +1\n +t2 +row +0, 1\n"));
  EXPECT_THAT(out, ContainsRegex("SHARD +DEVICE +TABLES +RESIDENT +CACHE +SLOW TIER +BYTES"));
  // All of t1 and t4, a quarter of t2's rows, and 24 of t3's columns.
  EXPECT_THAT(out, ContainsRegex(fmt::format("\n +1 +cuda:0 +4 .* {} ",
                                             2000 * (112 + 384) + 500 * 64 + 2000 * 16)));
}

TEST_F(Cluster, OneProcessServesFromSeveralDevices) {
  TwoShards(1);
  const Process server(Serve({"--config", dir_.Write("devices.yaml", R"(
models:
  - name: m
    checkpoint: model.safetensors
    cache: {state_file: hot}
    tables: [{name: t0, sharding: row, placement: cached}, {name: t1, sharding: column}, {name: t2}])"),
                              "--device=emulator32:0,1,2"}));
  const Finished load = Hotrow({"loadtest", fmt::format("--target=127.0.0.1:{}", server.Port()),
                                "--samples=2", "--duration=500ms", "--warm-up=0", "--max-errors=0",
                                "--verify", Path("model.safetensors")});
  EXPECT_EQ(load.code, 0) << load.err;
  EXPECT_THAT(load.out, HasSubstr("emulator32:2"));
  server.Signal(SIGTERM);
  EXPECT_TRUE(Eventually([&] { return std::filesystem::exists(Path("hot.device2")); }));
}

}  // namespace
}  // namespace hotrow::test
