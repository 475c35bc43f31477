#include "loadtest/report/report.h"

#include "base/text.h"
#include "fmt/format.h"

namespace hotrow::loadtest {
namespace {

std::vector<std::string> VerificationFailures(const Verification& verification) {
  std::vector<std::string> faults;
  if (verification.wrong > 0) {
    faults.push_back(fmt::format("{} of {} checked were wrong ({})", verification.wrong,
                                 Plural(verification.checked, "answer"), verification.example));
  }
  if (verification.unchecked > 0) {
    faults.push_back(fmt::format("{} could not be checked ({})",
                                 Plural(verification.unchecked, "answer"),
                                 verification.why_unchecked));
  } else if (verification.checked == 0) {
    faults.emplace_back("no answer could be checked");
  }
  if (!verification.stale.empty()) faults.push_back(verification.stale);
  return faults;
}

}  // namespace

std::string Run::Label() const {
  return load.rate ? fmt::format("{:.10g}/s", *load.rate)
                   : fmt::format("{} in flight", load.concurrency);
}

std::vector<std::string> Targets::MissedBy(const Run& run) const {
  const RequestStats& stats = run.stats;
  if (stats.latency.count() == 0) return {"no request succeeded"};
  std::vector<std::string> missed;
  if (run.verification) missed = VerificationFailures(*run.verification);
  // Unless errors have a target of their own, failed requests count as the slowest ones.
  const auto successes = static_cast<double>(stats.latency.count());
  const double percent =
      max_error_share ? 99 : 99 * static_cast<double>(stats.requests()) / successes;
  if (max_p99 && percent > 100) {
    missed.emplace_back("there is no p99, since over 1% of requests failed");
  } else if (const Duration p99 = stats.latency.Percentile(percent); max_p99 && p99 > *max_p99) {
    missed.push_back(
        fmt::format("p99 was {}, over {}", FormatDuration(p99), FormatDuration(*max_p99)));
  }
  if (min_throughput && run.throughput() < *min_throughput) {
    missed.push_back(
        fmt::format("throughput was {:.1f}/s, under {}/s", run.throughput(), *min_throughput));
  }
  const double error_share =
      static_cast<double>(stats.errors) / static_cast<double>(stats.requests());
  if (max_error_share && error_share > *max_error_share) {
    missed.push_back(fmt::format("{} of {} failed, over {:g}%", stats.errors,
                                 Plural(stats.requests(), "request"), *max_error_share * 100));
  }
  return missed;
}

}  // namespace hotrow::loadtest
