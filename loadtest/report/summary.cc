#include "loadtest/report/summary.h"

#include <algorithm>

#include "base/text.h"
#include "fmt/format.h"

namespace hotrow::loadtest {
namespace {

std::vector<std::string> RowOf(const Run& run) {
  const RequestStats& stats = run.stats;
  std::vector<std::string> row = {
      run.Label(), std::to_string(stats.requests()), std::to_string(stats.errors),
      fmt::format("{:.1f}", run.throughput()), fmt::format("{:.0f}", run.PerSecond(stats.ids))};
  const auto add = [&](bool known, const auto& format) { row.push_back(known ? format() : "-"); };
  for (const double percent : kPercentiles) {
    add(stats.latency.count() > 0,
        [&] { return FormatDuration(stats.latency.Percentile(percent)); });
  }
  const ServerStats& server = run.server;
  add(server.hit_ratio.has_value(),
      [&] { return fmt::format("{:.1f}%", *server.hit_ratio * 100); });
  add(server.requests_per_batch.has_value(),
      [&] { return fmt::format("{:.1f}", *server.requests_per_batch); });
  add(server.cpu_seconds_per_request.has_value(),
      [&] { return FormatDuration(DurationOf(*server.cpu_seconds_per_request)); });
  return row;
}

std::string NoteOnError(const Report& report, double percent) {
  if (report.has_scores) {
    return fmt::format(
        "the largest difference from the same request sent again alone: {:.2g}% of an output's "
        "scale",
        percent);
  }
  return fmt::format(
      "the largest error against the checkpoint's own values: {:.2g}% of a bag's magnitude",
      percent);
}

}  // namespace

std::string Title(const Report& report) {
  return fmt::format("{}model {} at {}, on {}", report.has_scores ? "scores of " : "", report.model,
                     report.target, report.device);
}

std::vector<std::vector<std::string>> TableOf(const Report& report) {
  std::vector<std::string> headings = {"LOAD", "REQUESTS", "ERRORS", "REQ/S", "IDS/S"};
  for (const double percent : kPercentiles) headings.push_back(fmt::format("P{:g}", percent));
  headings.insert(headings.end(), {"HITS", "REQ/BATCH", "CPU/REQ"});
  std::vector<std::vector<std::string>> rows = {headings};
  for (const Run& run : report.runs) rows.push_back(RowOf(run));
  return rows;
}

std::vector<std::string> NotesOn(const Report& report) {
  std::vector<std::string> notes;
  Verification total;
  for (const Run& run : report.runs) {
    for (const auto& [status, failures] : run.stats.by_status) {
      notes.push_back(fmt::format("at {}: {} {}, such as: {}", run.Label(), failures.count, status,
                                  failures.example));
    }
    if (run.bottleneck) {
      notes.push_back(fmt::format("warning: at {} the load generator may be the bottleneck: {}",
                                  run.Label(), *run.bottleneck));
    }
    const Verification each = run.verification.value_or(Verification());
    total.checked += each.checked;
    total.wrong += each.wrong;
    total.unchecked += each.unchecked;
    total.stale += each.stale;
    total.largest_error = std::max(total.largest_error, each.largest_error);
  }
  if (report.runs[0].verification) {
    notes.push_back(fmt::format(
        "verified {}: {} wrong{}{}", Plural(total.checked, "answer"), total.wrong,
        total.unchecked > 0 ? fmt::format(", and {} more unchecked", total.unchecked) : "",
        total.stale.empty() ? "" : ", but the server is behind its folder"));
  }
  if (total.checked > total.wrong) notes.push_back(NoteOnError(report, total.largest_error * 100));
  if (report.searched && report.missed.empty()) {
    notes.push_back("the highest rate that held: " + report.runs[report.headline].Label());
  }
  if (report.interrupted) notes.emplace_back("interrupted; the figures are of what had been run");
  return notes;
}

}  // namespace hotrow::loadtest
