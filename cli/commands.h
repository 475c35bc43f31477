// The subcommands, one file each. main.cc fills in their flags, and says what each flag means.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/model_source.h"
#include "hotrow/channel.h"
#include "loadtest/workload/load.h"
#include "loadtest/workload/workload_options.h"

namespace hotrow::cli {

struct ServeFlags {
  ModelSource source;
  std::optional<std::string> listen;
  std::optional<std::string> metrics_listen;
  std::optional<std::string> health_listen;
  std::optional<std::string> device;
  std::optional<std::string> threads;
  std::optional<std::string> log_level;
  std::optional<uint32_t> shard;
};
absl::Status Serve(const ServeFlags& flags);

struct TlsFlags {
  std::optional<client::TlsOptions> Options() const {
    const bool implied = !files.ca.empty() || !files.certificate.empty() || !files.key.empty() ||
                         !files.name.empty();
    return on || implied ? std::optional(files) : std::nullopt;
  }

  bool on = false;
  client::TlsOptions files;
};

struct LookupFlags {
  std::vector<std::string> features;
  std::string target = "127.0.0.1:50051";
  TlsFlags tls;
  std::string model;
  uint64_t model_version = 0;
  std::vector<std::string> outputs;
  std::string dtype = "float32";
  std::string timeout = "10s";
  size_t columns = 8;
  size_t repeat = 0;
  std::string interval = "0s";
};
absl::Status Lookup(const LookupFlags& flags);

struct LoadTestFlags {
  loadtest::GeneratorOptions generator;  // Its timeout and TLS come from the flags below.
  TlsFlags tls;
  std::string timeout = "5s";
  std::string model;

  loadtest::WorkloadOptions workload;  // Its enums come from the two flags below.
  std::string kind;
  std::string dtype = "float32";

  std::string duration = "10s";
  std::string warm_up = "1s";
  std::vector<size_t> concurrency;
  std::vector<double> rates;
  bool find_rate = false;

  std::string checkpoint;
  bool verify_scores = false;
  std::optional<size_t> verify_samples;
  std::string verify_lag = "10s";
  std::optional<std::string> max_p99;
  std::optional<double> min_throughput;
  std::optional<std::string> max_errors;
  std::string json;
  std::string html;
};
// Fails with ABORTED if the test ran, but did not pass.
absl::Status LoadTest(const LoadTestFlags& flags);

struct InspectFlags {
  ModelSource source;
  std::optional<std::string> device;
  bool precisions = false;
};
absl::Status Inspect(const InspectFlags& flags);

struct PackFlags {
  ModelSource source;
  std::string output;
  std::string model;
  uint64_t model_version = 0;
  bool force = false;
  bool fold = false;
  bool prune = false;
};
absl::Status Pack(const PackFlags& flags);

struct SynthFlags {
  std::string folder;
  std::string shape;
  double scale = 0.01;
  size_t tables = 4;
  uint64_t rows = 100'000;
  size_t dim = 64;
  std::string precision = "int8";
  std::string stored = "fp32";
  uint64_t seed = 1;
  bool force = false;
};
absl::Status Synth(const SynthFlags& flags);

}  // namespace hotrow::cli
