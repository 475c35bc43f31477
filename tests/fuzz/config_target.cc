// The input is a config. Parsing one opens none of the files or addresses that it names.

#include "base/system/file.h"
#include "base/units.h"
#include "config/config.h"
#include "tests/fuzz/target.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

absl::Status FeedConfig(std::string_view input) {
  absl::StatusOr<Config> config = ParseConfig(std::string(input), "c.yaml");
  if (!config.ok()) {
    Require(Message(config.status()).starts_with("c.yaml:"), "a refusal names the file");
    return config.status();
  }
  for (const Address& address : {config->server.listen, config->server.metrics_listen}) {
    const Address again = Must(ParseAddress(address.ToString()));
    Require(again.host == address.host && again.port == address.port, "an address reads back");
  }
  return ResolveModels(*config, "");
}

std::vector<std::string> ConfigSeeds() {
  return {Must(ReadFile("config/example.yaml", kMiB)), "models: [{name: m, checkpoint: m}]",
          R"(---
health_listen: "[::1]:1"
device: cuda:0,1
threads: 1_0
send_timeout: 1.5s
poll_interval: 2s
max_connection_age: off
peer_timeout: 1m
tls: {certificate: c, key: k, ca: a, client_auth: none, peer_name: p}
shards: [a:1, 'dns:///b:2', "ipv4:10.0.0.1:3,10.0.0.2:3"]
models: [{name: m, checkpoint: m}]
)",
          R"(models:
  - name: m
    checkpoint: >-
      folder
    versions: {keep: 3, default: latest, overlay_size: 1 MB}
    cache: {size: 2GiB, policy: tinylfu}
    tables: &tables
      - {name: t, id_map: keys, id_tensor: k, sharding: row, expected_ids: 2.5}
      - {name: u, stored: {layout: tbe, precision: int4, dim: 8}}
  - {name: !!str n, checkpoint: /n, tables: *tables, versions: {default: 7}}  # The same.
...
)"};
}

}  // namespace

FuzzTarget ConfigTarget() { return {"config", FeedConfig, ConfigSeeds}; }

}  // namespace hotrow::test
