#include "loadtest/report/json_report.h"

#include "fmt/format.h"
#include "nlohmann/json.hpp"

namespace hotrow::loadtest {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json Percentiles(const Histogram& histogram) {
  if (histogram.count() == 0) return nullptr;
  Json json;
  for (const double percent : kPercentiles) {
    json[fmt::format("p{:g}", percent)] = Seconds(histogram.Percentile(percent));
  }
  json["max"] = Seconds(histogram.Percentile(100));
  return json;
}

Json Describe(const Run& run) {
  const RequestStats& stats = run.stats;
  Json by_status = Json::object();
  for (const auto& [status, failures] : stats.by_status) by_status[status] = failures.count;
  Json verified;
  if (run.verification) {
    const Verification& result = *run.verification;
    verified = {{"checked", result.checked},
                {"wrong", result.wrong},
                {"unchecked", result.unchecked},
                {"stale", !result.stale.empty()},
                {"largest_error", result.largest_error}};
  }
  return {{"requests", stats.requests()},
          {"errors", stats.errors},
          {"errors_by_status", by_status},
          {"rate", OrNull(run.load.rate)},
          {"concurrency", run.load.concurrency},
          {"duration_seconds", Seconds(run.length)},
          {"requests_per_second", run.throughput()},
          {"ids_per_second", run.PerSecond(stats.ids)},
          {"latency_seconds", Percentiles(stats.latency)},
          {"send_delay_seconds", Percentiles(stats.send_delay)},
          {"server",
           {{"hit_ratio", OrNull(run.server.hit_ratio)},
            {"requests_per_batch", OrNull(run.server.requests_per_batch)},
            {"ids_per_batch", OrNull(run.server.ids_per_batch)},
            {"cpu_seconds_per_request", OrNull(run.server.cpu_seconds_per_request)}}},
          {"verified", verified},
          {"bottleneck", OrNull(run.bottleneck)}};
}

}  // namespace

std::string ToJson(const Report& report) {
  Json json = {{"target", report.target},     {"device", report.device},
               {"model", report.model},       {"method", report.has_scores ? "Score" : "Lookup"},
               {"workload", report.workload}, {"passed", report.missed.empty()},
               {"missed", report.missed},     {"interrupted", report.interrupted}};
  json.update(Describe(report.runs[report.headline]));
  for (const Run& run : report.runs) json["runs"].push_back(Describe(run));
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace hotrow::loadtest
