#include "hotrow/client.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/retry_policy.h"
#include "grpcpp/alarm.h"
#include "hotrow/v1/embeddings.grpc.pb.h"

namespace hotrow::client {
namespace {

using Deadline = std::chrono::system_clock::time_point;

// Returns whether the connection broke after the reply had begun. Depending on when it breaks, gRPC
// reports UNAVAILABLE or UNKNOWN.
bool WasCutOff(const grpc::Status& status, const grpc::ClientContext& context) {
  return (status.error_code() == grpc::UNAVAILABLE || status.error_code() == grpc::UNKNOWN) &&
         context.GetServerInitialMetadata().contains(kReplyBegunKey);
}

// Returns when to ask again for a reply that was cut off. An attempt that starts at the deadline
// fails with DEADLINE_EXCEEDED, as a call does whose deadline passes during gRPC's own back-off.
Deadline RetryTime(int failed_attempts, Deadline deadline) {
  return std::min(std::chrono::system_clock::now() + BackoffAfter(failed_attempts), deadline);
}

}  // namespace

// Asynchronous calls go through a completion queue, since the threads behind gRPC's callback API
// sleep when they are idle, and can add 100 ms to the next call.
class Client::Connection {
 public:
  using Stub = v1::Embeddings::Stub;

  template <typename In, typename Out>
  using AsyncMethod = std::unique_ptr<grpc::ClientAsyncResponseReader<Out>> (Stub::*)(
      grpc::ClientContext*, const In&, grpc::CompletionQueue*);

  Connection(std::string target, const std::shared_ptr<grpc::Channel>& channel,
             const ClientOptions& options)
      : target_(std::move(target)),
        timeout_(options.timeout),
        max_attempts_(options.channel.max_attempts),
        stub_(channel) {}

  ~Connection() {
    // A callback may start another call, which a queue that has been shut down would not take.
    while (const size_t calls = calls_) calls_.wait(calls);
    queue_.Shutdown();
    if (!poller_.joinable()) Poll();
  }

  template <typename In, typename Out>
  absl::StatusOr<Out> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const In&, Out*),
                           const In& request, Timeout timeout) {
    const Deadline deadline = DeadlineAfter(timeout);
    for (int attempt = 1;; ++attempt) {
      grpc::ClientContext context;
      context.set_deadline(deadline);
      Out response;
      const grpc::Status status = (stub_.*method)(&context, request, &response);
      if (status.ok()) return response;
      if (attempt == max_attempts_ || !WasCutOff(status, context)) return ErrorOf(status);
      std::this_thread::sleep_until(RetryTime(attempt, deadline));
    }
  }

  template <typename In, typename Out>
  void Start(AsyncMethod<In, Out> method, const In& request,
             std::function<void(absl::StatusOr<Out>)> done, Timeout timeout) {
    std::call_once(started_, [this] { poller_ = std::jthread([this] { Poll(); }); });
    ++calls_;
    Send(AsyncCall<In, Out>{method, request, std::move(done), DeadlineAfter(timeout)});
  }

  template <typename In, typename Out>
  std::future<absl::StatusOr<Out>> Start(AsyncMethod<In, Out> method, const In& request,
                                         Timeout timeout) {
    const auto promise = std::make_shared<std::promise<absl::StatusOr<Out>>>();
    std::future<absl::StatusOr<Out>> future = promise->get_future();
    Start<In, Out>(
        method, request,
        [promise](absl::StatusOr<Out> result) { promise->set_value(std::move(result)); }, timeout);
    return future;
  }

 private:
  template <typename In, typename Out>
  struct AsyncCall {
    AsyncMethod<In, Out> method;
    In request;
    std::function<void(absl::StatusOr<Out>)> done;
    Deadline deadline;
    int attempts = 0;
  };

  // A tag in the queue, which owns it.
  struct Event {
    virtual ~Event() = default;

    // Returns whether the event is in the queue again.
    virtual bool Handle(Connection& connection) = 0;
  };

  template <typename In, typename Out>
  struct Attempt final : Event {
    explicit Attempt(AsyncCall<In, Out> async_call) : call(std::move(async_call)) {}

    bool Handle(Connection& connection) override {
      if (backoff) {
        connection.Send(std::move(call));
        return false;
      }
      if (call.attempts < connection.max_attempts_ && WasCutOff(status, context)) {
        backoff.emplace().Set(&connection.queue_, RetryTime(call.attempts, call.deadline),
                              static_cast<Event*>(this));
        return true;
      }
      call.done(status.ok() ? absl::StatusOr<Out>(std::move(response))
                            : connection.ErrorOf(status));
      if (--connection.calls_ == 0) connection.calls_.notify_all();
      return false;
    }

    AsyncCall<In, Out> call;
    grpc::ClientContext context;
    std::unique_ptr<grpc::ClientAsyncResponseReader<Out>> reader;
    Out response;
    grpc::Status status;

    // Set once the attempt has failed and the call is waiting to be sent again.
    std::optional<grpc::Alarm> backoff;
  };

  Deadline DeadlineAfter(Timeout timeout) const {
    const std::chrono::nanoseconds no_overflow = std::chrono::years(1);
    return std::chrono::system_clock::now() + std::min(timeout.value_or(timeout_), no_overflow);
  }

  template <typename In, typename Out>
  void Send(AsyncCall<In, Out> call) {
    ++call.attempts;
    auto* attempt = new Attempt<In, Out>(std::move(call));
    attempt->context.set_deadline(attempt->call.deadline);
    attempt->reader =
        (stub_.*attempt->call.method)(&attempt->context, attempt->call.request, &queue_);
    attempt->reader->Finish(&attempt->response, &attempt->status, static_cast<Event*>(attempt));
  }

  absl::Status ErrorOf(const grpc::Status& status) const {
    const auto code = static_cast<absl::StatusCode>(status.error_code());
    return {code, absl::StrCat(target_, ": ", absl::StatusCodeToString(code), ": ",
                               status.error_message())};
  }

  void Poll() {
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
      auto* event = static_cast<Event*>(tag);
      if (!event->Handle(*this)) delete event;
    }
  }

  const std::string target_;
  const std::chrono::nanoseconds timeout_;
  const int max_attempts_;
  Stub stub_;
  grpc::CompletionQueue queue_;
  std::atomic<size_t> calls_ = 0;
  std::once_flag started_;
  std::jthread poller_;
};

absl::StatusOr<Client> Client::Connect(std::string target, const ClientOptions& options) {
  const auto channel = NewChannel(target, options.channel);
  if (!channel.ok()) return channel.status();
  return Client(std::make_unique<Connection>(std::move(target), *channel, options));
}

Client::Client(std::unique_ptr<Connection> connection) : connection_(std::move(connection)) {}
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;
Client::~Client() = default;

Client::Result Client::Lookup(const v1::LookupRequest& request, Timeout timeout) const {
  return connection_->Call(&Connection::Stub::Lookup, request, timeout);
}

void Client::LookupAsync(const v1::LookupRequest& request, std::function<void(Result)> done,
                         Timeout timeout) const {
  connection_->Start(&Connection::Stub::AsyncLookup, request, std::move(done), timeout);
}

std::future<Client::Result> Client::LookupAsync(const v1::LookupRequest& request,
                                                Timeout timeout) const {
  return connection_->Start(&Connection::Stub::AsyncLookup, request, timeout);
}

Client::ScoreResult Client::Score(const v1::ScoreRequest& request, Timeout timeout) const {
  return connection_->Call(&Connection::Stub::Score, request, timeout);
}

void Client::ScoreAsync(const v1::ScoreRequest& request, std::function<void(ScoreResult)> done,
                        Timeout timeout) const {
  connection_->Start(&Connection::Stub::AsyncScore, request, std::move(done), timeout);
}

std::future<Client::ScoreResult> Client::ScoreAsync(const v1::ScoreRequest& request,
                                                    Timeout timeout) const {
  return connection_->Start(&Connection::Stub::AsyncScore, request, timeout);
}

absl::Status Client::WaitFor(const std::string& model, uint64_t version, uint64_t delta,
                             std::chrono::nanoseconds timeout) const {
  // Calls go to the replicas in turn, so this many in a row ask every one. They are spaced out, to
  // give a new channel the time to connect to all.
  constexpr int kConsecutiveReplies = 64;
  constexpr std::chrono::milliseconds kSpacing(5);
  constexpr std::chrono::milliseconds kPause(50);
  v1::LookupRequest request;
  request.set_model(model);
  request.set_model_version(version);
  request.set_all_shards(true);
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  std::string last_seen;
  for (int good = 0; good < kConsecutiveReplies;) {
    const auto left = deadline - std::chrono::steady_clock::now();
    const Result reply = Lookup(request, std::max<std::chrono::nanoseconds>(left, kPause));
    if (absl::IsNotFound(reply.status()) || absl::IsInvalidArgument(reply.status()))
      return reply.status();
    good = reply.ok() && reply->delta() >= delta ? good + 1 : 0;
    const bool is_last = good == 0 && std::chrono::steady_clock::now() + kPause >= deadline;
    // The wait's own deadline may have ended its last call, and then an earlier one says more.
    if (reply.ok()) {
      if (good == 0) last_seen = absl::StrCat("one is at delta ", reply->delta());
    } else if (!is_last || last_seen.empty()) {
      last_seen = std::string(reply.status().message());
    }
    if (is_last) {
      return absl::DeadlineExceededError(absl::StrCat("not every server has delta ", delta,
                                                      " of version ", version, ": ", last_seen));
    }
    std::this_thread::sleep_for(good > 0 ? kSpacing : kPause);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::DescribeResponse> Client::Describe(Timeout timeout) const {
  return connection_->Call(&Connection::Stub::Describe, v1::DescribeRequest(), timeout);
}

absl::StatusOr<v1::StatsResponse> Client::Stats(Timeout timeout) const {
  return connection_->Call(&Connection::Stub::Stats, v1::StatsRequest(), timeout);
}

}  // namespace hotrow::client
