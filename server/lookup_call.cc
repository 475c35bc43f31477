#include "server/lookup_call.h"

#include <chrono>
#include <string_view>
#include <utility>

#include "server/request_record.h"

namespace hotrow {
namespace {

// How long a client with a retry policy should wait after being refused for overload.
constexpr const char* kPushbackKey = "grpc-retry-pushback-ms";
constexpr const char* kPushbackMilliseconds = "20";

// A client that gives up starts its clock before the server does, and its cancellation may arrive
// just before the deadline as the server reckons it.
constexpr Duration kDeadlineSkew = std::chrono::milliseconds(5);

class LookupCall final : public UnaryCall<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  explicit LookupCall(const LookupMethod& owner) : UnaryCall(owner.method), owner_(owner) {}

 private:
  void Handle() override {
    arrived_ = SystemClock().Now();
    const auto remaining = context().deadline() - std::chrono::system_clock::now();
    if (remaining < std::chrono::years(1)) deadline_ = arrived_ + remaining;

    exchange_ = owner_.protocol();
    const absl::StatusOr<RequestView> view = exchange_->Decode(request());
    if (!view.ok()) return Answer({.status = view.status()});
    record_.ids = view->ids.size();
    owner_.engine->Enqueue(*view, deadline_, cancelled(),
                           [this](Outcome outcome) { Answer(std::move(outcome)); });
  }

  void Answer(Outcome outcome) {
    answered_ = SystemClock().Now();
    record_.model = outcome.model;
    record_.code = outcome.status.code();
    record_.times = outcome.times;
    const std::unique_ptr<Exchange> exchange = std::move(exchange_);  // Frees the request.
    if (outcome.status.ok()) return Finish(exchange->Encode(std::move(outcome.reply)));
    if (outcome.overloaded) context().AddTrailingMetadata(kPushbackKey, kPushbackMilliseconds);
    Fail(outcome.status);
  }

  void OnFinished(bool sent) override {
    const TimePoint now = SystemClock().Now();
    record_.send = now - answered_;
    record_.total = now - arrived_;
    const bool undelivered = record_.code == absl::StatusCode::kOk && !sent;
    if (undelivered || record_.code == absl::StatusCode::kCancelled) {
      record_.code = now + kDeadlineSkew >= deadline_ ? absl::StatusCode::kDeadlineExceeded
                                                      : absl::StatusCode::kCancelled;
    }
    owner_.metrics->Record(record_);
    if (owner_.slow_log->IsSlow(record_)) owner_.slow_log->Write(record_, Traceparent(), now);
  }

  std::string_view Traceparent() {
    const auto& metadata = context().client_metadata();
    const auto found = metadata.find("traceparent");
    if (found == metadata.end()) return "";
    return {found->second.data(), found->second.size()};
  }

  const LookupMethod& owner_;
  std::unique_ptr<Exchange> exchange_;
  TimePoint arrived_;
  TimePoint answered_;
  TimePoint deadline_ = kNever;
  RequestRecord record_;
};

}  // namespace

std::unique_ptr<Call> LookupMethod::NewCall() const { return std::make_unique<LookupCall>(*this); }

}  // namespace hotrow
