// A whole load test: finds the model, runs each load or searches for a rate, and judges the result.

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

// An open loop's default cap on requests in flight.
inline constexpr size_t kOpenLoopConcurrency = 1024;

struct LoadTestOptions {
  std::string model;  // Empty: the only one.

  // Gives what to verify the named model's answers against. Unset: they are not verified.
  std::function<absl::StatusOr<Reference>(const std::string& model)> reference;

  GeneratorOptions generator;
  WorkloadOptions workload;
  RunOptions run;
  std::vector<Load> loads;  // At least one. For a search, the closed loop that gives a first guess.
  bool find_rate = false;
  Targets targets;
};

// An error means that the test could not start. A server that fails later is in the report.
absl::StatusOr<Report> RunLoadTest(const LoadTestOptions& options, const std::stop_token& stop);

}  // namespace hotrow::loadtest
