#include "config/config.h"

#include <map>
#include <set>

#include "base/text.h"
#include "config/restart_keys.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

absl::Status StatusOf(const std::string& text) { return ParseConfig(text, "c.yaml").status(); }

// The line that `settings` is on is the sixth.
std::string WithTable(const std::string& settings) {
  return "models:\n  - name: m\n    checkpoint: m.safetensors\n    tables:\n      - name: t\n      "
         "  " +
         settings + "\n";
}

template <typename... Parts>
testing::Matcher<absl::Status> IsInvalid(const Parts&... parts) {
  return IsError(Code::kInvalidArgument, parts...);
}

TEST(Config, EveryKeyReachesItsOption) {
  const Config config = Must(ParseConfig(R"(
listen: "[::1]:1"
metrics_listen: 0.0.0.0:2
device: cpu
uvm: managed
threads: 3
batching: {max_ids: 4, max_delay: 5us, max_output_size: 6KiB, max_queued_requests: 7}
limits: {max_request_ids: 8_000, max_response_size: 9MiB, max_in_flight_size: 10 GB}
slow_request_log: 11us
log_level: debug
drain_delay: 12us
drain_timeout: 13us
models:
  - name: ranker
    checkpoint: ckpt/model.safetensors
    tables:
      - {name: item, tensor: w, features: [a, b], pooling: mean, weights: required,
         precision: int2, unknown_ids: last_row, placement: mapped, id_map: none, sharding: auto}
  - {name: other, checkpoint: /abs.safetensors, dense: graph.onnx}
scoring: {threads: 14, max_samples: 15}
)",
                                         "/etc/hotrow/c.yaml"));
  const ServerOptions& server = config.server;
  EXPECT_EQ(server.listen.ToString(), "[::1]:1");
  EXPECT_EQ(server.metrics_listen.ToString(), "0.0.0.0:2");
  EXPECT_EQ(config.device.kind, DeviceKind::kCpu);
  EXPECT_EQ(config.uvm, Uvm::kManaged);
  EXPECT_EQ(config.threads, 3);
  EXPECT_THAT(server.engine.batching, testing::FieldsAre(4, 6 * kKiB, 7, 5us));
  EXPECT_THAT(server.engine.limits, testing::FieldsAre(8000, 9 * kMiB, 10'000'000'000));
  EXPECT_EQ(server.slow_request_log, 11us);
  EXPECT_EQ(config.log_level, LogLevel::kDebug);
  EXPECT_EQ(server.drain_delay, 12us);
  EXPECT_EQ(server.drain_timeout, 13us);
  EXPECT_EQ(server.scoring_threads, 14);
  EXPECT_EQ(server.max_scored_samples, 15);
  ASSERT_EQ(config.models.size(), 2);
  EXPECT_EQ(config.models[0].checkpoint, "/etc/hotrow/ckpt/model.safetensors");
  EXPECT_EQ(config.models[1].checkpoint, "/abs.safetensors");
  EXPECT_EQ(config.models[1].dense, "graph.onnx");
  const TableOptions table{.name = "item",
                           .tensor = "w",
                           .settings = {.features = {"a", "b"},
                                        .pooling = Pooling::kMean,
                                        .weights = Weights::kRequired,
                                        .unknown_ids = UnknownIds::kLastRow,
                                        .placement = Placement::kMapped,
                                        .sharding = Sharding::kAuto,
                                        .id_map = IdMapping::kNone},
                           .precision = Precision::kInt2,
                           .origin = "/etc/hotrow/c.yaml:17"};
  EXPECT_EQ(config.models[0].tables.at(0), table);
}

TEST(Config, EveryKeyIsEitherReloadedOrNamedAsNeedingARestart) {
  const std::map<std::string, std::string> changes = {{"listen", "'[::]:1'"},
                                                      {"metrics_listen", "'[::]:1'"},
                                                      {"health_listen", "'[::]:1'"},
                                                      {"device", "cpu"},
                                                      {"uvm", "managed"},
                                                      {"threads", "3"},
                                                      {"batching.max_ids", "1"},
                                                      {"batching.max_delay", "1s"},
                                                      {"batching.max_output_size", "1"},
                                                      {"batching.max_queued_requests", "1"},
                                                      {"scoring.threads", "1"},
                                                      {"scoring.max_samples", "1"},
                                                      {"limits.max_request_ids", "1"},
                                                      {"limits.max_response_size", "1"},
                                                      {"limits.max_in_flight_size", "1"},
                                                      {"limits.max_connections", "1"},
                                                      {"slow_request_log", "off"},
                                                      {"drain_delay", "1s"},
                                                      {"drain_timeout", "1s"},
                                                      {"send_timeout", "1s"},
                                                      {"poll_interval", "1s"},
                                                      {"max_connection_age", "1s"},
                                                      {"tls", "{certificate: c, key: k}"},
                                                      {"shards", "['a:1']"},
                                                      {"peer_timeout", "1s"}};
  const Config defaults;
  std::set<std::string> covered = {"models", "default_model", "log_level"};
  for (const auto& [key, value] : changes) {
    const std::vector<std::string_view> path = Split(key, '.');
    const std::string yaml = path.size() == 1
                                 ? key + ": " + value
                                 : fmt::format("{}: {{{}: {}}}", path[0], path[1], value);
    EXPECT_THAT(KeysNeedingRestart(defaults, Must(ParseConfig(yaml, "c.yaml"))), ElementsAre(key));
    covered.emplace(path[0]);
  }
  EXPECT_THAT(KeysNeedingRestart(defaults, Must(ReadConfig("config/example.yaml"))),
              testing::IsEmpty());

  // A key that is added to the example must be added above too.
  const std::string example = Must(ReadConfigText("config/example.yaml"));
  for (std::string_view line : Split(example, '\n')) {
    if (line.starts_with("# ")) line.remove_prefix(2);
    const std::string key(line.substr(0, line.find_first_of(": ")));
    EXPECT_TRUE(!line.starts_with(key + ":") || covered.contains(key)) << key;
  }
}

TEST(Config, TheExampleShowsTheDefaults) {
  const ServerOptions example = Must(ReadConfig("config/example.yaml")).server;
  const ServerOptions defaults = Must(ParseConfig("", "c.yaml")).server;
  const auto flatten = [](const ServerOptions& options) {
    const auto& [batching, limits, peer_timeout, request_overhead] = options.engine;
    return std::tuple(options.listen.ToString(), options.metrics_listen.ToString(),
                      options.slow_request_log, options.drain_delay, options.drain_timeout,
                      peer_timeout, batching.max_ids, batching.max_delay, batching.max_output_size,
                      batching.max_queued_requests, limits.max_request_ids,
                      limits.max_response_size, limits.max_in_flight_size, options.scoring_threads,
                      options.max_scored_samples, options.max_connections);
  };
  EXPECT_EQ(flatten(example), flatten(defaults));
}

TEST(Config, ReadsAFileAsWindowsAndPeopleSaveIt) {
  const Config config =
      Must(ParseConfig("\xEF\xBB\xBF# note\r\n---\r\nDevice: CPU \r\nthreads: "
                       "\"2\"\r\nslow_request_log: Off\r\nbatching:\r\n",
                       "c.yaml"));
  EXPECT_EQ(config.device.kind, DeviceKind::kCpu);
  EXPECT_EQ(config.threads, 2);
  EXPECT_EQ(config.server.slow_request_log, Duration::max());
}

TEST(Config, AMistakeGetsItsLineAndTheNearestWord) {
  EXPECT_THAT(StatusOf(WithTable("presicion: int4")),
              IsInvalid("c.yaml:6:", "'presicion'", "mean 'precision'"));
  EXPECT_THAT(StatusOf(WithTable("pooling: maen")), IsInvalid("c.yaml:6: pooling", "mean 'mean'"));
  EXPECT_THAT(StatusOf(WithTable("placement: residnet")),
              IsInvalid("c.yaml:6:", "mean 'resident'"));
  EXPECT_THAT(StatusOf("\nlimits: {max_respons_size: 1}"),
              IsInvalid("c.yaml:2:", "mean 'max_response_size'"));
}

TEST(Config, BadValuesAreRefused) {
  EXPECT_THAT(StatusOf("listen: 50051"), IsInvalid("c.yaml:1: listen", "HOST:PORT"));
  EXPECT_THAT(StatusOf("listen: a:65536"), IsInvalid("HOST:PORT"));
  EXPECT_THAT(StatusOf("listen: ::1:80"), IsInvalid("HOST:PORT"));
  EXPECT_THAT(StatusOf("threads: 0"), IsInvalid("'0'", "from 1 to"));
  EXPECT_THAT(StatusOf("batching: {max_ids: -1}"), IsInvalid("max_ids", "'-1'"));
  EXPECT_THAT(StatusOf("batching: {max_ids: 65,536}"), IsInvalid("'536'"));
  EXPECT_THAT(StatusOf("batching: {max_delay: 5}"), IsInvalid("max_delay", "duration"));
  EXPECT_THAT(StatusOf("limits: {max_response_size: 2GiB}"), IsInvalid("'2GiB'", "1.95 GiB"));
  EXPECT_THAT(StatusOf(WithTable("features: [\"a\\nb\"]")), IsInvalid("c.yaml:6:", "printable"));
}

TEST(Config, BadStructureIsRefused) {
  EXPECT_THAT(StatusOf("device: cpu\ndevice: cpu"), IsInvalid("c.yaml:2: device", "twice"));
  EXPECT_THAT(StatusOf("device: cpu\nlisten:\n"), IsInvalid("c.yaml:2: listen", "missing"));
  EXPECT_THAT(StatusOf("device: [cpu]"), IsInvalid("single value"));
  EXPECT_THAT(StatusOf("- device"), IsInvalid("c.yaml:1:", "pairs"));
  EXPECT_THAT(StatusOf("models: {name: m}"), IsInvalid("models", "list"));
  EXPECT_THAT(StatusOf("models:\n- checkpoint: x"), IsInvalid("c.yaml:2:", "'name' is missing"));
  EXPECT_THAT(StatusOf("models:\n- name: m\n- name: m"),
              IsInvalid("c.yaml:3:", "'m' is used twice"));
  EXPECT_THAT(StatusOf(WithTable("features: []")), IsInvalid("c.yaml:6:", "at least one"));
  EXPECT_THAT(StatusOf(WithTable("features: [a, a]")), IsInvalid("'a' is listed twice"));
  EXPECT_THAT(StatusOf("a: b\n c: [\n"), IsInvalid("c.yaml:2:", "invalid YAML"));
  EXPECT_THAT(StatusOf("device: cpu\n---\nthreads: 1"), IsInvalid("c.yaml:3:", "second"));
  EXPECT_THAT(StatusOf("models: " + std::string(100'000, '[')), IsInvalid("invalid YAML"));
}

TEST(Config, AStrayCharacterBetweenDocumentsIsRefused) {
  EXPECT_THAT(StatusOf("# A comment\n, that was wrapped\n"), IsInvalid("c.yaml:2: invalid YAML"));
  for (const char* text : {",", "{device: cpu},", "'a' ,", "device: cpu\n---\n,", "&a ,"}) {
    EXPECT_THAT(StatusOf(text), IsInvalid("invalid YAML")) << text;
  }
  EXPECT_TRUE(StatusOf("---\n---\ndevice: cpu\n...\n---\n").ok());
}

TEST(Config, InvisibleCausesAreNamed) {
  EXPECT_THAT(StatusOf("limits:\n\tmax_request_ids: 1\n"),
              IsInvalid("line 2 is indented with a tab"));
  EXPECT_THAT(StatusOf("device:\u00a0cpu\nthreads: 1\n"),
              IsInvalid("line 1 has a non-breaking space"));
  EXPECT_THAT(StatusOf("# a\rlimits:\r\tmax_request_ids: 1\r"),
              IsInvalid("line 3 is indented with a tab"));
  EXPECT_THAT(StatusOf("threads: 1\u00a0"), IsInvalid("c.yaml:1", "a non-breaking space"));
  EXPECT_THAT(StatusOf("\u200bthreads: 1"), IsInvalid("c.yaml:1", "a zero-width space"));
  EXPECT_THAT(StatusOf(WithTable("features: [a\u00a0]")),
              IsInvalid("c.yaml:6", "a non-breaking space"));
  EXPECT_THAT(StatusOf(WithTable("features: [\u201ca\u201d]")),
              IsInvalid("c.yaml:6", "a curly quote"));
  EXPECT_THAT(StatusOf(WithTable("features: [\u201da\u201d]")), IsInvalid("a curly quote"));
  EXPECT_THAT(StatusOf(WithTable("features: [\u3000a]")), IsInvalid("a full-width space"));
}

TEST(Config, ACacheHasASizeOrAShare) {
  const auto parse = [](const std::string& keys) {
    return ParseConfig("models: [{name: m, cache: {" + keys + "}}]", "/etc/c.yaml");
  };
  const auto cache = [&](const std::string& keys) { return Must(parse(keys)).models[0].cache; };
  EXPECT_THAT(
      *cache("size: 2GiB, policy: tinylfu, state_file: s, save_interval: 9us, reader: pread, "
             "direct_io: true"),
      testing::FieldsAre(testing::Field(&cache::Size::bytes, 2 * kGiB), cache::Policy::kTinyLfu,
                         "/etc/s", 9us, cache::Reader::kPread, true));
  EXPECT_THAT(cache("size: 12.5 %")->size, testing::FieldsAre(0, 0.125));
  for (const std::string size :
       {"0", "0%", "101%", "-1%", "nan%", "'%'", "0.1", "0.9", "1.0", "half"}) {
    EXPECT_THAT(parse("size: " + size).status(), IsInvalid("c.yaml:1", "neither a size")) << size;
  }
  EXPECT_THAT(parse("policy: lfu").status(), IsInvalid("did you mean"));
  EXPECT_THAT(parse("save_interval: 0s").status(), IsInvalid("cannot be 0"));
  EXPECT_THAT(parse("direct_io: 1").status(), IsInvalid("not true or false"));
}

TEST(Config, ShardsAreGrpcTargets) {
  const Config config =
      Must(ParseConfig(WithTable("sharding: Row\n        expected_ids: 2.5") +
                           "shards: [a:1, 'dns:///b.svc:2', 'ipv4:127.0.0.1:3,127.0.0.1:4', "
                           "'ipv6:[::1]:5']\npeer_timeout: 6s\nmax_connection_age: off",
                       "c.yaml"));
  EXPECT_EQ(config.server.shard_id().count, 4);
  EXPECT_EQ(config.server.engine.peer_timeout, 6s);
  EXPECT_EQ(config.server.max_connection_age, Duration::max());
  EXPECT_EQ(config.models[0].tables[0].settings.sharding, Sharding::kRow);
  EXPECT_EQ(config.models[0].tables[0].settings.expected_ids, 2.5);
  for (const char* target :
       {"a", "a:0", "http://a:1", "'a:1,b:2'", "'ipv4:127.0.0.1:1,'", "'a b:1'"}) {
    EXPECT_THAT(StatusOf(fmt::format("shards: [{}]", target)),
                IsInvalid("c.yaml:1", "is not a target"));
  }
  EXPECT_THAT(StatusOf("shards: [a:1, a:1]"), IsInvalid("listed twice"));
  EXPECT_THAT(StatusOf(WithTable("expected_ids: nan")), IsInvalid("c.yaml:6", "not a number"));
}

TEST(Config, VersionsHaveADefaultAndShardsKeepTwo) {
  const auto versions = [](const char* keys) {
    return fmt::format("models: [{{name: m, versions: {{{}}}}}]\n", keys);
  };
  EXPECT_THAT(
      Must(ParseConfig(versions("keep: 3, default: 7, overlay_size: 1KiB, max_lag: off"), "c.yaml"))
          .models[0]
          .versions,
      testing::FieldsAre(3, 7, kKiB, Duration::max()));
  EXPECT_EQ(
      Must(ParseConfig(versions("default: Latest"), "c.yaml")).models[0].versions.default_version,
      0);
  EXPECT_THAT(StatusOf(versions("default: 0")), IsInvalid("c.yaml:1", "'latest'"));
  EXPECT_THAT(StatusOf(versions("keep: 1") + "shards: [a:1, b:1]"), IsInvalid("versions.keep"));
}

TEST(Config, ATableMayHaveAnIdMapAndAForeignLayout) {
  const Config config =
      Must(ParseConfig(WithTable("id_map: keys\n        id_tensor: k\n        stored: {layout: "
                                 "TBE, precision: int4, dim: '6'}"),
                       "c.yaml"));
  const TableOptions& table = config.models[0].tables[0];
  EXPECT_EQ(table.settings.id_map, IdMapping::kKeys);
  EXPECT_EQ(table.id_tensor, "k");
  EXPECT_THAT(*table.stored, testing::FieldsAre(ForeignLayout::kTbe, Precision::kInt4, 6));
  EXPECT_THAT(StatusOf(WithTable("stored: {layout: tbe}")),
              IsInvalid("c.yaml:6", "'precision' is missing"));
}

TEST(Config, TheCommandLinesCheckpointMakesAModelOrReplacesOnes) {
  Config config;
  EXPECT_THAT(ResolveModels(config, ""), IsInvalid("no model"));
  EXPECT_THAT(ResolveModels(config, "c.yaml"), IsInvalid("--config"));
  Must(ResolveModels(config, "dir/ranker.safetensors.index.json"));
  Must(ResolveModels(config, "other.safetensors"));
  ASSERT_EQ(config.models.size(), 1);
  EXPECT_EQ(config.models[0].name, "ranker");
  EXPECT_EQ(config.models[0].checkpoint, "other.safetensors");
  config.models.push_back({.name = "second"});
  EXPECT_THAT(ResolveModels(config, "x"), IsInvalid("2 models"));
  EXPECT_THAT(ResolveModels(config, ""), IsInvalid("'second' has no checkpoint"));
}

}  // namespace
}  // namespace hotrow::test
