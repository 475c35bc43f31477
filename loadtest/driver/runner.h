// A Runner applies one load at a time to a server and measures the result. It spreads the load over
// its LoadWorkers, whose connections last from run to run. It is not thread-safe.

#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "hotrow/client.h"
#include "loadtest/driver/load_worker.h"
#include "loadtest/report/report.h"
#include "loadtest/verify/score_verifier.h"
#include "loadtest/verify/verifier.h"

namespace hotrow::loadtest {

struct RunOptions {
  Duration warm_up = std::chrono::seconds(1);
  Duration duration = std::chrono::seconds(10);
  size_t verify_samples = 100;
  // How long the server may take to serve the newest version and delta in its folder.
  Duration verify_lag = std::chrono::seconds(10);

  // Called several times a second with the run so far. The run's length is negative during the
  // warm-up.
  std::function<void(const Run&)> on_progress;
};

// What checks the replies. At most one is set, which must suit the workload.
struct Verifiers {
  bool any() const { return lookups || scores; }

  std::optional<Verifier> lookups;
  std::optional<ScoreVerifier> scores;
};

class Runner {
 public:
  // `server`, `workload` and `verifiers` must outlive the runner.
  Runner(const client::Client& server, const GeneratorOptions& generator, RunOptions options,
         std::string model, Workload& workload, Verifiers& verifiers);

  // Runs `load` for the warm-up and the duration, or until a stop is requested.
  Run Measure(const Load& load, const std::stop_token& stop);

 private:
  Verification VerifyLookups(std::span<SampledCall> samples, const std::stop_token& stop) const;
  Verification VerifyScores(std::span<SampledCall> samples) const;
  absl::Status CheckFreshness(const v1::LookupRequest& request, const std::stop_token& stop) const;

  // Calls `on_progress` at intervals until `until`. Returns false if it was stopped first.
  bool ReportProgress(Run run, MeasurementWindow window, TimePoint until,
                      const std::stop_token& stop) const;

  const RunOptions options_;
  const std::string model_;
  Verifiers& verifiers_;
  const client::Client& server_;
  const GeneratorOptions generator_;
  std::deque<LoadWorker> workers_;
};

}  // namespace hotrow::loadtest
