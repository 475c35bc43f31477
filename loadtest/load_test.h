// The entry point of `hotrow loadtest`. It finds the model on the server, runs each load or
// searches for the highest sustainable rate, and checks the results against the targets.
// RunLoadTest() blocks its caller and starts its own threads; any thread may request the stop.

#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "loadtest/driver/runner.h"
#include "loadtest/report/report.h"
#include "loadtest/workload/workload_options.h"

namespace hotrow::loadtest {

// The default limit on requests in flight when they are sent at a fixed rate.
inline constexpr size_t kOpenLoopConcurrency = 1024;

struct LoadTestOptions {
  std::string model;  // If empty, the server's default model, or its only one.

  // Returns the reference to verify the named model's answers against. If unset, answers are not
  // verified.
  std::function<absl::StatusOr<Reference>(const std::string& model)> reference;
  // For a workload of scores, which takes no reference: whether to check them with a ScoreVerifier.
  bool verify_scores = false;

  GeneratorOptions generator;
  WorkloadOptions workload;
  RunOptions run;
  // The loads to run, of which there must be at least one. If `find_rate` is set, the first is a
  // closed loop whose throughput gives the search its starting point.
  std::vector<Load> loads;
  bool find_rate = false;
  Targets targets;
};

// Returns an error only if the test could not start. Later failures of the server are recorded in
// the report.
absl::StatusOr<Report> RunLoadTest(const LoadTestOptions& options, const std::stop_token& stop);

}  // namespace hotrow::loadtest
