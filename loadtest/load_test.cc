#include "loadtest/load_test.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/status.h"
#include "base/system/resources.h"
#include "base/text.h"
#include "loadtest/driver/rate_search.h"
#include "loadtest/workload/model_input.h"

namespace hotrow::loadtest {
namespace {

// A call that is not part of the load may have to connect, so it does not get the tight deadline.
constexpr Duration kUntimedCallTimeout = std::chrono::seconds(10);

// Some sizes of the dense inputs are guesses, which only the server can check. Failures of other
// kinds are left for the load to count.
absl::Status TryOneScore(const client::Client& server, const v1::Model& model, Workload& workload,
                         Duration timeout) {
  const absl::Status status = server.Score(workload.NewStream().NextScore(), timeout).status();
  if (!absl::IsInvalidArgument(status)) return absl::OkStatus();
  return InvalidArgument(
      "--score: the first request was refused: {}{}", Message(status),
      model.dense_inputs().empty() ? "" : " (--dense-shape sets a dense input's sizes)");
}

void CheckTargets(const Run& run, const Targets& targets, Report& report) {
  for (const std::string& missed : targets.MissedBy(run)) {
    report.missed.push_back(fmt::format("at {}, {}", run.Label(), missed));
  }
}

void RunEach(const LoadTestOptions& options, Runner& runner, const std::stop_token& stop,
             Report& report) {
  for (const Load& load : options.loads) {
    CheckTargets(report.runs.emplace_back(runner.Measure(load, stop)), options.targets, report);
    if (stop.stop_requested()) break;
  }
  report.headline =
      std::ranges::max_element(report.runs, {}, &Run::throughput) - report.runs.begin();
}

void Search(const LoadTestOptions& options, Runner& runner, const std::stop_token& stop,
            Report& report) {
  const Targets search_targets{.max_p99 = options.targets.max_p99,
                               .max_error_share = options.targets.max_error_share.value_or(0)};
  report.runs.push_back(runner.Measure(options.loads[0], stop));
  const double peak = report.runs[0].throughput();
  std::optional<size_t> best;
  for (RateSearch search(peak / 2); search.next() && peak > 0 && !stop.stop_requested();) {
    report.runs.push_back(runner.Measure({search.next(), kOpenLoopConcurrency}, stop));
    const bool passed =
        search_targets.MissedBy(report.runs.back()).empty() && !stop.stop_requested();
    if (passed) best = report.runs.size() - 1;
    search.Record(passed);
  }

  report.searched = true;
  report.headline = best.value_or(report.runs.size() - 1);
  if (!best) report.missed.emplace_back("no rate held");
  for (size_t i = 0; i < report.runs.size(); ++i) {
    const Run& run = report.runs[i];
    if (i == report.headline) {
      CheckTargets(run, best ? options.targets : search_targets, report);
    } else if (run.verification && run.verification->failed()) {
      // A run above the sustainable rate may have errors, but never a wrong answer.
      CheckTargets(run, {}, report);
    }
  }
}

}  // namespace

absl::StatusOr<Report> RunLoadTest(const LoadTestOptions& options, const std::stop_token& stop) {
  const std::string& target = options.generator.target;
  HOTROW_ASSIGN_OR_RETURN(const auto server,
                          client::Client::Connect(target, {options.generator.channel()}));
  HOTROW_ASSIGN_OR_RETURN(const v1::DescribeResponse description,
                          server.Describe(kUntimedCallTimeout));
  HOTROW_ASSIGN_OR_RETURN(const v1::Model model,
                          FindModel(description, options.model, options.workload.model_version));
  HOTROW_ASSIGN_OR_RETURN(const auto workload, Workload::Create(model, options.workload));
  const size_t reused = options.generator.reuse * options.generator.threads;
  if (reused > UsableMemory() / 2 / workload->BytesPerRequest()) {
    return ResourceExhausted("--reuse: {} of {} would take over half of the memory",
                             Plural(reused, "request"), FormatSize(workload->BytesPerRequest()));
  }
  Verifiers verifiers;
  if (options.reference) {
    HOTROW_ASSIGN_OR_RETURN(Reference reference,
                            WithContext("--verify", options.reference(model.name())));
    HOTROW_ASSIGN_OR_RETURN(verifiers.lookups,
                            WithContext("--verify", Verifier::Open(std::move(reference), model)));
  }
  const Duration untimed = std::max(options.generator.timeout, kUntimedCallTimeout);
  if (options.verify_scores) verifiers.scores.emplace(server, model, untimed);
  if (options.workload.score)
    HOTROW_RETURN_IF_ERROR(TryOneScore(server, model, *workload, untimed));

  Runner runner(server, options.generator, options.run, model.name(), *workload, verifiers);
  Report report{target, description.device(), model.name(), workload->Summary()};
  report.has_scores = options.workload.score;
  (options.find_rate ? Search : RunEach)(options, runner, stop, report);
  report.interrupted = stop.stop_requested();
  if (report.interrupted && options.targets.any()) report.missed.emplace_back("it was interrupted");
  return report;
}

}  // namespace hotrow::loadtest
