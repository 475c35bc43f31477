#include "server/rpc/lookup_call.h"

#include <algorithm>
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

// Takes a request from its arrival until its answer has been sent. A subclass does the sending.
class LookupHandler {
 protected:
  explicit LookupHandler(const LookupMethod& owner) : owner_(owner) {}
  ~LookupHandler() = default;

  // Leads to one call of Send() or Refuse(), on any thread. End() must follow when that is done.
  void Begin(grpc::ServerContext& context, grpc::ByteBuffer& request, std::stop_token cancelled) {
    context_ = &context;
    record_ = {owner_.origin};
    arrived_ = SystemClock().Now();
    const auto remaining = context.deadline() - std::chrono::system_clock::now();
    deadline_ = remaining < std::chrono::years(1) ? arrived_ + remaining : kNever;

    if (request.Length() > owner_.max_request_bytes) {
      return Respond({.status = ResourceExhausted("the request is larger than {} bytes",
                                                  owner_.max_request_bytes)});
    }
    codec_ = owner_.new_codec();
    const absl::StatusOr<AnyRequest> decoded = codec_->Decode(request);
    if (!decoded.ok()) return Respond({.status = decoded.status()});
    if (const auto* part = std::get_if<PartView>(&*decoded); part != nullptr && part->timeout)
      deadline_ = std::min(deadline_, arrived_ + *part->timeout);
    record_.ids = std::visit([](const auto& view) { return CountIds(view); }, *decoded);
    const auto respond = [this](Outcome outcome) { Respond(std::move(outcome)); };
    if (const auto* view = std::get_if<RequestView>(&*decoded); view != nullptr && view->dense)
      return owner_.ranker->Enqueue(*view, deadline_, std::move(cancelled), respond);
    std::visit(
        [&](const auto& view) {
          owner_.engine->Enqueue(view, deadline_, std::move(cancelled), respond);
        },
        *decoded);
  }

  void End(bool sent) {
    if (sending_) owner_.watchdog->Unwatch(*std::exchange(sending_, std::nullopt));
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
    record_.model.reset();
  }

 private:
  virtual void Send(const grpc::ByteBuffer& reply) = 0;
  virtual void Refuse(const absl::Status& status) = 0;

  void Respond(Outcome outcome) {
    answered_ = SystemClock().Now();
    record_.model = std::move(outcome.model);
    record_.code = outcome.status.code();
    record_.times = outcome.times;
    const std::unique_ptr<Codec> codec = std::move(codec_);  // Frees the request.
    if (outcome.status.ok()) {
      if (owner_.origin == Origin::kClient)
        context_->AddInitialMetadata(client::kReplyBegunKey, "1");
      sending_ = owner_.watchdog->Watch(*context_, answered_);
      return Send(codec->Encode(std::move(outcome.reply)));
    }
    if (IsOverloaded(outcome.status)) {
      context_->AddTrailingMetadata(kPushbackKey, kPushbackMilliseconds);
      owner_.watchdog->OnOverload(answered_);
    }
    Refuse(outcome.status);
  }

  std::string_view Traceparent() const {
    const auto& metadata = context_->client_metadata();
    const auto found = metadata.find("traceparent");
    if (found == metadata.end()) return "";
    return {found->second.data(), found->second.size()};
  }

  const LookupMethod& owner_;
  grpc::ServerContext* context_ = nullptr;
  std::unique_ptr<Codec> codec_;
  std::optional<SendWatchdog::Ticket> sending_;
  TimePoint arrived_;
  TimePoint answered_;
  TimePoint deadline_ = kNever;
  RequestRecord record_{owner_.origin};
};

class LookupCall final : public UnaryCall<grpc::ByteBuffer, grpc::ByteBuffer>, LookupHandler {
 public:
  explicit LookupCall(const LookupMethod& owner) : UnaryCall(owner.method), LookupHandler(owner) {}

 private:
  void Handle() override { Begin(context(), request(), cancelled()); }
  void Send(const grpc::ByteBuffer& reply) override { Finish(reply); }
  void Refuse(const absl::Status& status) override { Fail(status); }
  void OnFinished(bool sent) override { End(sent); }
};

// Reads a request from a stream, writes its answer, and then reads the next.
class LookupStream final : public Call, LookupHandler {
 public:
  LookupStream(const LookupMethod& owner, const StreamMethod& method)
      : LookupHandler(owner), method_(method) {}

 private:
  void Request(grpc::ServerCompletionQueue* queue, Event* accepted) override {
    method_(&context(), &stream_, queue, queue, accepted);
  }

  void Handle() override { stream_.Read(&request_, &read_); }
  void Send(const grpc::ByteBuffer& reply) override { stream_.Write(reply, &written_); }
  void Close() { stream_.Finish(grpc::Status::OK, finished()); }

  void Refuse(const absl::Status& status) override {
    refused_ = true;
    stream_.Finish(ToGrpc(status), finished());
  }

  void OnFinished(bool sent) override {
    if (refused_) End(sent);
  }

  const StreamMethod& method_;
  ByteStream stream_{&context()};
  grpc::ByteBuffer request_;
  bool refused_ = false;
  Event read_ = [this](bool ok) { ok ? Begin(context(), request_, cancelled()) : Close(); };
  Event written_ = [this](bool ok) {
    End(ok);
    ok ? Handle() : Close();
  };
};

}  // namespace

LookupMethod LookupMethod::With(UnaryMethod<grpc::ByteBuffer, grpc::ByteBuffer> other,
                                CodecFactory codec) const {
  LookupMethod changed = *this;
  changed.method = std::move(other);
  changed.new_codec = std::move(codec);
  return changed;
}

std::unique_ptr<Call> LookupMethod::NewCall() const { return std::make_unique<LookupCall>(*this); }

std::unique_ptr<Call> LookupMethod::NewStream(const StreamMethod& stream) const {
  return std::make_unique<LookupStream>(*this, stream);
}

}  // namespace hotrow
