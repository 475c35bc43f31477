#include "server/rpc/lookup_call.h"

#include <chrono>
#include <optional>
#include <string_view>
#include <utility>

#include "base/status.h"
#include "hotrow/channel.h"
#include "server/metrics/request_record.h"

namespace hotrow {
namespace {

constexpr const char* kPushbackMilliseconds = "20";

// A client that gives up starts its clock before the server does, and its cancellation may arrive
// just before the deadline as the server reckons it.
constexpr Duration kDeadlineSkew = std::chrono::milliseconds(5);

size_t CountIds(const RequestView& request) { return request.ids.size(); }

size_t CountIds(const PartView& part) {
  size_t ids = 0;
  for (const WorkItem& item : part.items) ids += item.rows.size();
  return ids;
}

class LookupCall final : public UnaryCall<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  explicit LookupCall(const LookupMethod& owner) : UnaryCall(owner.method), owner_(owner) {}

 private:
  void Handle() override {
    arrived_ = SystemClock().Now();
    const auto remaining = context().deadline() - std::chrono::system_clock::now();
    if (remaining < std::chrono::years(1)) deadline_ = arrived_ + remaining;

    if (request().Length() > owner_.max_request_bytes) {
      return Respond({.status = ResourceExhausted("the request is larger than {} bytes",
                                                  owner_.max_request_bytes)});
    }
    codec_ = owner_.new_codec();
    const absl::StatusOr<AnyRequest> decoded = codec_->Decode(request());
    if (!decoded.ok()) return Respond({.status = decoded.status()});
    std::visit(
        [this](const auto& view) {
          record_.ids = CountIds(view);
          owner_.engine->Enqueue(view, deadline_, cancelled(),
                                 [this](Outcome outcome) { Respond(std::move(outcome)); });
        },
        *decoded);
  }

  void Respond(Outcome outcome) {
    answered_ = SystemClock().Now();
    record_.model = std::move(outcome.model);
    record_.code = outcome.status.code();
    record_.times = outcome.times;
    const std::unique_ptr<Codec> codec = std::move(codec_);  // Frees the request.
    if (outcome.status.ok()) {
      if (owner_.origin == Origin::kClient)
        context().AddInitialMetadata(client::kReplyBegunKey, "1");
      sending_ = owner_.watchdog->Watch(context(), answered_);
      return Finish(codec->Encode(std::move(outcome.reply)));
    }
    if (IsOverloaded(outcome.status)) {
      context().AddTrailingMetadata(kPushbackKey, kPushbackMilliseconds);
      owner_.watchdog->OnOverload(answered_);
    }
    Fail(outcome.status);
  }

  void OnFinished(bool sent) override {
    if (sending_) owner_.watchdog->Unwatch(*sending_);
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
  std::unique_ptr<Codec> codec_;
  std::optional<SendWatchdog::Ticket> sending_;
  TimePoint arrived_;
  TimePoint answered_;
  TimePoint deadline_ = kNever;
  RequestRecord record_{owner_.origin};
};

}  // namespace

std::unique_ptr<Call> LookupMethod::NewCall() const { return std::make_unique<LookupCall>(*this); }

}  // namespace hotrow
