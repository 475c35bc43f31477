// The results of a load test, and the targets that they are held to.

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

// What one server did during a run, for all of its clients. Each is unset if it did none of that.
struct ServerStats {
  std::optional<double> hit_ratio;
  std::optional<double> requests_per_batch;
  std::optional<double> ids_per_batch;
  std::optional<double> cpu_seconds_per_request;
};

struct Verification {
  bool failed() const { return wrong > 0 || unchecked > 0 || !stale.empty(); }

  uint64_t checked = 0;
  uint64_t wrong = 0;
  std::string example;  // What was wrong with the first.

  uint64_t unchecked = 0;     // Replies that were kept, and could be shown neither right nor wrong.
  std::string why_unchecked;  // For the first.

  std::string stale;  // Empty unless the server stayed behind its folder of versions.

  // Of the right answers, against the checkpoint's own values: what the served precision costs.
  double largest_error = 0;
};

// One load, held for a time.
struct Run {
  // Successes a second.
  double throughput() const { return PerSecond(tally.replies); }
  double PerSecond(uint64_t count) const {
    return length > Duration::zero() ? static_cast<double>(count) / Seconds(length) : 0;
  }

  // "2000/s" or "8 in flight".
  std::string Label() const;

  Load load;
  Duration length{};
  RequestStats tally;
  ServerStats server;
  std::optional<Verification> verification;
  std::optional<std::string> bottleneck;  // Why the generator, not the server, may be the limit.
};

struct Targets {
  // What `run` falls short of, in words. A wrong answer, or no success, always does.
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
  size_t headline = 0;    // The fastest run; after a search, the fastest that held.
  bool searched = false;
  bool interrupted = false;
  std::vector<std::string> missed;  // Empty if the test passed.
};

}  // namespace hotrow::loadtest
