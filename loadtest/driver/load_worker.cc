#include "loadtest/driver/load_worker.h"

#include <sys/prctl.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "base/system/resources.h"
#include "fmt/format.h"
#include "hotrow/v1/embeddings.grpc.pb.h"
#include "proto/messages.h"

namespace hotrow::loadtest {
namespace {

// Verifying more than this would take longer than the run itself.
constexpr size_t kMaxSampledBytes = 64 * kMiB;

// How long an open loop may work after the window's end on the requests that were due before it.
// This is CPU time, so a generator that is too slow gives up, and one that was paused does not.
constexpr Duration kCatchUpTime = std::chrono::milliseconds(100);

// Runs `work`, and returns the fraction of that time for which this thread was on a CPU.
double CpuUtilization(const auto& work) {
  const TimePoint start = SystemClock().Now();
  const Duration cpu = ThreadCpuTime();
  work();
  return Seconds(ThreadCpuTime() - cpu) / Seconds(SystemClock().Now() - start);
}

}  // namespace

struct LoadWorker::Call {
  Request request;
  TimePoint due;
  TimePoint sent;
  std::list<Call>::iterator self;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  grpc::ByteBuffer reply;
  grpc::Status status;
};

LoadWorker::LoadWorker(const GeneratorOptions& options, size_t connections,
                       Workload::Stream requests, uint64_t seed)
    : timeout_(options.timeout),
      method_(fmt::format("/{}/{}", v1::Embeddings::service_full_name(),
                          requests.has_scores() ? "Score" : "Lookup")),
      requests_(std::move(requests)),
      arrivals_(seed),
      sampler_(~seed) {
  grpc::ChannelArguments arguments;
  arguments.SetLoadBalancingPolicyName("round_robin");
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);  // No pings, which some servers refuse.
  while (stubs_.size() < connections) {
    const auto channel = client::NewChannel(options.target, options.channel(), arguments).value();
    channel->GetState(/*try_to_connect=*/true);
    stubs_.emplace_back(channel);
  }
  while (reused_.size() < options.reuse) reused_.push_back(MakeRequest());
}

LoadWorker::~LoadWorker() = default;

LoadWorker::Result LoadWorker::Run(const Load& load, MeasurementWindow window, size_t max_samples,
                                   const std::stop_token& stop) {
  window_ = window;
  max_samples_ = max_samples;
  closed_loop_ = !load.rate;
  grpc::CompletionQueue queue;
  const std::stop_callback on_stop(stop, [this] { CancelAll(); });

  // The sending thread shuts the queue down after the last request, and the queue then drains.
  double sender_utilization = 0;
  std::jthread sender;
  bool sending = closed_loop_;
  const auto send_next = [&] {
    if (!sending) return;
    Request request = NextRequest();
    const TimePoint now = SystemClock().Now();
    sending = now < window_.end && !stop.stop_requested();
    sending ? Send(queue, std::move(request), now) : queue.Shutdown();
  };
  if (load.rate) {
    sender = std::jthread([&] {
      sender_utilization = CpuUtilization([&] { SendAtRate(queue, load, stop); });
      queue.Shutdown();
    });
  }
  const double utilization = CpuUtilization([&] {
    for (size_t i = 0; i < load.concurrency; ++i) send_next();
    void* tag = nullptr;
    for (bool ok = false; queue.Next(&tag, &ok); send_next()) {
      Record(*static_cast<Call*>(tag), SystemClock().Now());
    }
  });
  sender = {};

  const MutexLock lock(mutex_);
  result_.utilization = std::max(utilization, sender_utilization);
  sampled_bytes_ = 0;
  return std::exchange(result_, {});
}

RequestStats LoadWorker::CurrentStats() const {
  const MutexLock lock(mutex_);
  return result_.stats;
}

LoadWorker::Request LoadWorker::MakeRequest() {
  if (requests_.has_scores()) {
    const v1::ScoreRequest& request = requests_.NextScore();
    return {Serialize(request), static_cast<size_t>(request.sparse().ids_size())};
  }
  const v1::LookupRequest& request = requests_.Next();
  return {Serialize(request), static_cast<size_t>(request.ids_size())};
}

LoadWorker::Request LoadWorker::NextRequest() {
  return reused_.empty() ? MakeRequest() : reused_[made_++ % reused_.size()];
}

// Sends requests as a Poisson process. A delay does not shift the schedule: the requests that fell
// due during it are sent at once.
void LoadWorker::SendAtRate(grpc::CompletionQueue& queue, const Load& load,
                            const std::stop_token& stop) {
  prctl(PR_SET_TIMERSLACK, 1);  // By default a sleep may overrun by 50 us.
  std::exponential_distribution<double> gap(*load.rate);
  TimePoint due = window_.warm_up_begin;
  std::optional<Duration> cpu_at_end;
  const auto may_go_on = [&] {
    if (SystemClock().Now() < window_.end) return true;
    if (!cpu_at_end) cpu_at_end = ThreadCpuTime();
    return ThreadCpuTime() - *cpu_at_end < kCatchUpTime;
  };
  while (may_go_on()) {
    Request request = NextRequest();
    due += DurationOf(std::min(gap(arrivals_), Seconds(window_.end + kCatchUpTime - due)));
    if (!SleepUntil(std::min(due, window_.end), stop) || due >= window_.end) return;
    if (Admit(load.concurrency, due)) Send(queue, std::move(request), due);
  }
  const double missed = *load.rate * Seconds(window_.end - std::max(due, window_.begin));
  const MutexLock lock(mutex_);
  result_.stats.Fail(kNotSent, "the generator fell behind", std::llround(missed));
}

bool LoadWorker::Admit(size_t concurrency, TimePoint due) {
  const MutexLock lock(mutex_);
  if (in_flight_.size() < concurrency) return true;
  if (window_.Contains(due)) {
    result_.stats.Fail(kNotSent, "--concurrency requests were already in flight");
  }
  return false;
}

void LoadWorker::Send(grpc::CompletionQueue& queue, Request request, TimePoint due) {
  std::list<Call> one(1);
  Call& call = one.front();
  call.request = std::move(request);
  call.due = due;
  call.sent = SystemClock().Now();
  call.self = one.begin();
  call.context.set_deadline(std::chrono::system_clock::now() + timeout_);
  call.reader = stubs_[sent_++ % stubs_.size()].PrepareUnaryCall(&call.context, method_,
                                                                 call.request.bytes, &queue);
  {
    const MutexLock lock(mutex_);
    if (cancelled_) call.context.TryCancel();
    in_flight_.splice(in_flight_.end(), one);
  }
  call.reader->StartCall();
  call.reader->Finish(&call.reply, &call.status, &call);
}

void LoadWorker::Record(Call& call, TimePoint now) {
  std::list<Call> ended;  // Freed once the lock is released.
  const MutexLock lock(mutex_);
  ended.splice(ended.end(), in_flight_, call.self);
  if (cancelled_) return;
  RequestStats& stats = result_.stats;
  if (call.status.ok() && window_.Contains(now)) {
    ++stats.replies;
    stats.ids += call.request.ids;
  }
  // A closed loop sends nothing during a stall, so one that began in the warm-up must count.
  if ((closed_loop_ ? now : call.due) < window_.begin) return;
  stats.send_delay.Add(call.sent - call.due);
  if (call.status.ok()) {
    stats.latency.Add(now - call.due);
    Sample(call);
  } else {
    stats.Fail(absl::StatusCodeToString(static_cast<absl::StatusCode>(call.status.error_code())),
               call.status.error_message());
  }
}

// Keeps a uniform sample of the successful calls, by reservoir sampling.
void LoadWorker::Sample(Call& call) {
  std::vector<SampledCall>& samples = result_.samples;
  if (samples.size() < max_samples_ && sampled_bytes_ < kMaxSampledBytes) {
    sampled_bytes_ += call.request.bytes.Length() + call.reply.Length();
    samples.push_back({call.request.bytes, call.reply});
  } else if (const size_t i = sampler_() % result_.stats.latency.count(); i < samples.size()) {
    samples[i] = {call.request.bytes, call.reply};
  }
}

void LoadWorker::CancelAll() {
  const MutexLock lock(mutex_);
  cancelled_ = true;
  for (Call& call : in_flight_) call.context.TryCancel();
}

}  // namespace hotrow::loadtest
