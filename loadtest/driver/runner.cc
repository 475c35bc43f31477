#include "loadtest/driver/runner.h"

#include <algorithm>
#include <future>
#include <utility>

#include "base/status.h"
#include "base/system/resources.h"
#include "loadtest/verify/freshness.h"
#include "proto/messages.h"

namespace hotrow::loadtest {
namespace {

constexpr Duration kProgressInterval = std::chrono::milliseconds(200);

// A server that is too busy to answer Stats must not delay the test.
constexpr Duration kStatsTimeout = std::chrono::seconds(1);

// Above this CPU utilization, the load generator is suspected of being the bottleneck.
constexpr double kSaturated = 0.85;

// Splits `total` into `parts` shares that differ by at most one, and returns share `index`.
size_t Share(size_t total, size_t parts, size_t index) {
  return (total + parts - 1 - index) / parts;
}

std::optional<double> Ratio(double amount, uint64_t count) {
  return count > 0 ? std::optional(amount / static_cast<double>(count)) : std::nullopt;
}

ServerStats StatsBetween(const v1::StatsResponse& before, const v1::StatsResponse& after,
                         const std::string& model) {
  // The server may have restarted, or a proxy may have chosen another replica.
  if (before.instance() != after.instance()) return {};
  using Counter = uint64_t (v1::ModelStats::*)() const;
  const auto increase = [&](Counter counter, bool all_models = false) {
    const auto total = [&](const v1::StatsResponse& stats) {
      uint64_t sum = 0;
      for (const v1::ModelStats& each : stats.models()) {
        if (all_models || each.name() == model) sum += (each.*counter)();
      }
      return sum;
    };
    return total(after) - total(before);
  };
  const uint64_t hits = increase(&v1::ModelStats::cache_hits);
  const uint64_t batches = increase(&v1::ModelStats::batches);
  return {
      Ratio(static_cast<double>(hits), hits + increase(&v1::ModelStats::cache_misses)),
      Ratio(static_cast<double>(increase(&v1::ModelStats::batch_requests)), batches),
      Ratio(static_cast<double>(increase(&v1::ModelStats::batch_ids)), batches),
      Ratio(after.cpu_seconds() - before.cpu_seconds(), increase(&v1::ModelStats::requests, true))};
}

std::optional<std::string> Bottleneck(const RequestStats& stats, double thread_utilization,
                                      double process_utilization) {
  if (process_utilization > kSaturated) {
    return fmt::format("it used {:.0f}% of its CPUs; give it more, or try --reuse",
                       process_utilization * 100);
  }
  if (thread_utilization > kSaturated) {
    return fmt::format("a thread was {:.0f}% busy; try more --threads, or --reuse",
                       thread_utilization * 100);
  }
  const Duration late = stats.send_delay.Percentile(99);
  if (late > std::chrono::milliseconds(1) && 2 * late > stats.latency.Percentile(99)) {
    return fmt::format("1% of requests were sent {} late or more, which counts in their latency",
                       FormatDuration(late));
  }
  return std::nullopt;
}

template <typename Request, typename Reply>
absl::StatusOr<double> CheckSample(auto& verifier, SampledCall& sampled) {
  Request request;
  Reply reply;
  if (Parse(sampled.request, request) && Parse(sampled.reply, reply))
    return verifier.Check(std::move(request), reply);
  return DataLoss("the reply is not a valid {}", Reply::descriptor()->name());
}

void Count(const absl::StatusOr<double>& error, Verification& verification) {
  if (absl::IsNotFound(error.status()) || absl::IsDeadlineExceeded(error.status())) {
    if (verification.unchecked++ == 0) verification.why_unchecked = Message(error.status());
    return;
  }
  ++verification.checked;
  verification.largest_error = std::max(verification.largest_error, error.value_or(0));
  if (!error.ok() && verification.wrong++ == 0) verification.example = Message(error.status());
}

}  // namespace

Runner::Runner(const client::Client& server, const GeneratorOptions& generator, RunOptions options,
               std::string model, Workload& workload, Verifiers& verifiers)
    : options_(std::move(options)),
      model_(std::move(model)),
      verifiers_(verifiers),
      server_(server),
      generator_(generator) {
  for (size_t i = 0; i < generator.threads; ++i) {
    const size_t connections =
        std::max<size_t>(Share(generator.connections, generator.threads, i), 1);
    workers_.emplace_back(generator, connections, workload.NewStream(), /*seed=*/i);
  }
}

Run Runner::Measure(const Load& load, const std::stop_token& stop) {
  // The server's counters are read as the window begins. With no warm-up, that must be before any
  // request is sent, or a slow reply to Stats would leave out the first requests.
  const bool warms_up = options_.warm_up > Duration::zero();
  absl::StatusOr<v1::StatsResponse> before;
  if (!warms_up) before = server_.Stats(kStatsTimeout);

  const TimePoint start = SystemClock().Now();
  const Duration cpu_at_start = ProcessCpuTime();
  const MeasurementWindow window{start, start + options_.warm_up,
                                 start + options_.warm_up + options_.duration};
  const size_t workers = std::min(workers_.size(), load.concurrency);
  std::vector<std::future<LoadWorker::Result>> running;
  for (size_t i = 0; i < workers; ++i) {
    Load share{load.rate, Share(load.concurrency, workers, i)};
    if (share.rate) *share.rate /= static_cast<double>(workers);
    const size_t max_samples = verifiers_.any() ? Share(options_.verify_samples, workers, i) : 0;
    running.push_back(std::async(std::launch::async, &LoadWorker::Run, &workers_[i], share, window,
                                 max_samples, stop));
  }

  Run run{.load = load};
  ReportProgress(run, window, window.begin, stop);
  if (warms_up) before = server_.Stats(kStatsTimeout);
  const bool whole = ReportProgress(run, window, window.end, stop);
  const TimePoint now = SystemClock().Now();
  run.length = whole ? options_.duration
                     : std::clamp(now - window.begin, Duration::zero(), options_.duration);
  const double cpus = Seconds(ProcessCpuTime() - cpu_at_start) / Seconds(now - start);
  const auto after = server_.Stats(kStatsTimeout);
  if (before.ok() && after.ok()) run.server = StatsBetween(*before, *after, model_);

  double busiest = 0;
  std::vector<SampledCall> samples;
  for (auto& worker : running) {
    const LoadWorker::Result result = worker.get();
    run.stats += result.stats;
    busiest = std::max(busiest, result.utilization);
    samples.insert(samples.end(), result.samples.begin(), result.samples.end());
  }
  if (verifiers_.lookups) run.verification = VerifyLookups(samples, stop);
  if (verifiers_.scores) run.verification = VerifyScores(samples);
  // A run that was stopped as it began spent all of its time starting, which looks like being busy.
  if (whole || run.stats.requests() > 0)
    run.bottleneck = Bottleneck(run.stats, busiest, cpus / static_cast<double>(UsableCpus()));
  return run;
}

Verification Runner::VerifyLookups(std::span<SampledCall> samples,
                                   const std::stop_token& stop) const {
  Verification verification;
  for (SampledCall& sampled : samples) {
    Count(CheckSample<v1::LookupRequest, v1::LookupResponse>(*verifiers_.lookups, sampled),
          verification);
  }
  v1::LookupRequest answered;
  if (!samples.empty() && Parse(samples[0].request, answered) && !stop.stop_requested())
    verification.stale = Message(CheckFreshness(answered, stop));
  return verification;
}

Verification Runner::VerifyScores(std::span<SampledCall> samples) const {
  Verification verification;
  absl::StatusOr<double> error = 0;
  for (SampledCall& sampled : samples) {
    // A server that hangs would otherwise cost a timeout for every sample.
    if (!absl::IsDeadlineExceeded(error.status()))
      error = CheckSample<v1::ScoreRequest, v1::ScoreResponse>(*verifiers_.scores, sampled);
    Count(error, verification);
  }
  return verification;
}

absl::Status Runner::CheckFreshness(const v1::LookupRequest& request,
                                    const std::stop_token& stop) const {
  HOTROW_ASSIGN_OR_RETURN(
      const auto replicas,
      client::Client::Connect(generator_.target, {{generator_.tls}, generator_.timeout}));
  return WaitForLatest(verifiers_.lookups->reference().model, replicas, request,
                       options_.verify_lag, stop);
}

bool Runner::ReportProgress(Run run, MeasurementWindow window, TimePoint until,
                            const std::stop_token& stop) const {
  for (TimePoint now = SystemClock().Now(); now < until; now = SystemClock().Now()) {
    run.length = now - window.begin;
    run.stats = {};
    for (const LoadWorker& worker : workers_) run.stats += worker.CurrentStats();
    if (options_.on_progress) options_.on_progress(run);
    if (!SleepUntil(std::min(until, now + kProgressInterval), stop)) return false;
  }
  return true;
}

}  // namespace hotrow::loadtest
