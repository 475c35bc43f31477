// Puts one load at a time on a server, and measures it. The connections last from run to run.

#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "hotrow/client.h"
#include "loadtest/driver/load_worker.h"
#include "loadtest/report/report.h"
#include "loadtest/verify/verifier.h"

namespace hotrow::loadtest {

struct RunOptions {
  Duration warm_up = std::chrono::seconds(1);
  Duration duration = std::chrono::seconds(10);
  size_t verify_samples = 100;
  Duration verify_lag = std::chrono::seconds(10);  // For the server to catch up with its folder.

  // Told several times a second how the run stands. Its length is negative during the warm-up.
  std::function<void(const Run&)> on_progress;
};

class Runner {
 public:
  // `verifier` may be null. It and `workload` must outlive the runner.
  Runner(const client::Client& server, const GeneratorOptions& generator, RunOptions options,
         std::string model, Workload& workload, Verifier* verifier);

  // A stop ends it early.
  Run Measure(const Load& load, const std::stop_token& stop);

 private:
  absl::Status CheckFreshness(const v1::LookupRequest& request, const std::stop_token& stop) const;

  // False if it was stopped.
  bool ReportProgress(Run run, MeasurementWindow window, TimePoint until,
                      const std::stop_token& stop) const;

  const RunOptions options_;
  const std::string model_;
  Verifier* const verifier_;
  const client::Client& server_;
  const GeneratorOptions generator_;
  std::deque<LoadWorker> workers_;
};

}  // namespace hotrow::loadtest
