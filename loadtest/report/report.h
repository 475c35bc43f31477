// The results of a load test, and the targets that they are checked against. These are plain values
// with no locking.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"
#include "loadtest/report/request_stats.h"
#include "loadtest/workload/load.h"

namespace hotrow::loadtest {

inline constexpr std::array kPercentiles = {50.0, 90.0, 99.0, 99.9};

// What one server did during a run, for all of its clients. A field is unset if the server did not
// report it, or had nothing to count.
struct ServerStats {
  std::optional<double> hit_ratio;
  std::optional<double> requests_per_batch;
  std::optional<double> ids_per_batch;
  std::optional<double> cpu_seconds_per_request;
};

// The outcome of checking a run's sampled replies.
struct Verification {
  bool failed() const { return wrong > 0 || unchecked > 0 || !stale.empty(); }

  uint64_t checked = 0;
  uint64_t wrong = 0;
  std::string example;  // What was wrong with the first wrong reply.

  uint64_t unchecked = 0;     // Sampled replies that could be shown neither right nor wrong.
  std::string why_unchecked;  // The reason for the first of them.

  std::string stale;  // Set if the server did not reach the newest version and delta in its folder.

  // The largest difference between a correct answer and the checkpoint's unconverted values, as a
  // fraction of the bag's magnitude. It shows what the served precision costs. For scores, it is
  // what ScoreVerifier::Check() returns.
  double largest_error = 0;
};

// The result of applying one load for a period.
struct Run {
  // Returns the successful requests per second.
  double throughput() const { return PerSecond(stats.replies); }
  double PerSecond(uint64_t count) const {
    return length > Duration::zero() ? static_cast<double>(count) / Seconds(length) : 0;
  }

  // Returns a description of the load, such as "2000/s" or "8 in flight".
  std::string Label() const;

  Load load;
  Duration length{};
  RequestStats stats;
  ServerStats server;
  std::optional<Verification> verification;
  std::optional<std::string> bottleneck;  // Why the generator, not the server, may be the limit.
};

struct Targets {
  // Returns a message for each target that `run` missed. A run with a wrong answer, or with no
  // successful request, always gets one.
  std::vector<std::string> MissedBy(const Run& run) const;

  bool any() const { return max_p99 || min_throughput || max_error_share; }

  std::optional<Duration> max_p99;
  std::optional<double> min_throughput;
  std::optional<double> max_error_share;
};

struct Report {
  std::string target;
  std::string device;
  std::string model;
  std::string workload;
  std::vector<Run> runs;  // Never empty.

  // The index of the run that the report leads with: the one with the highest throughput or, after
  // a search, the highest rate that met the targets.
  size_t headline = 0;

  bool has_scores = false;  // Whether the requests were scores, and not lookups.
  bool searched = false;
  bool interrupted = false;
  std::vector<std::string> missed;  // Why the test failed; empty if it passed.
};

}  // namespace hotrow::loadtest
