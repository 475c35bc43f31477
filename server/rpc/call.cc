#include "server/rpc/call.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <string>

#include "base/status.h"
#include "engine/request/memory_budget.h"

namespace hotrow {
namespace {

// Clients that are refused together must not come back together. The wait leaves each at least
// half of its time.
int PushbackMilliseconds(Duration time_left) {
  constexpr int kLongest = 50;
  thread_local std::minstd_rand random(std::random_device{}());
  const int longest = std::min(kLongest, WholeMilliseconds(time_left / 2));
  return std::uniform_int_distribution(longest / 5, longest)(random);
}

}  // namespace

void Acceptor::Arm() const {
  ++host->live_calls;
  Call* call = make_call().release();
  call->acceptor_ = this;
  call->context_.AsyncNotifyWhenDone(&call->done_);
  request_rpc(call->context_, call->stream_, call->accepted_);
}

void Call::OnNoRequest() { Finish(InvalidArgument("the call has no request")); }

void Call::Read() {
  ++awaited_events_;
  AwaitClient(reading_);
  acceptor_->host->partial_requests.Add(partial_request_, context_.peer());
  stream_.Read(&request_, &read_);
}

void Call::Finish(const grpc::ByteBuffer& reply) {
  stream_.WriteAndFinish(reply, {}, grpc::Status::OK, &finished_);
}

void Call::Finish(const absl::Status& status) {
  if (IsOverloaded(status)) {
    context_.AddTrailingMetadata(kPushbackKey, std::to_string(PushbackMilliseconds(TimeLeft())));
    acceptor_->host->on_overload();
  }
  stream_.Finish({static_cast<grpc::StatusCode>(status.code()), std::string(status.message())},
                 &finished_);
}

void Call::FinishUncounted(const grpc::ByteBuffer& reply) {
  is_uncounted_ = true;
  AwaitClient(replying_, reply.Length());
  Finish(reply);
}

Duration Call::TimeLeft() const {
  const auto left = context_.deadline() - std::chrono::system_clock::now();
  return left < std::chrono::years(1) ? left : Duration::max();
}

void Call::OnAccepted(bool ok) {
  if (ok) {
    acceptor_->host->pending_calls.OnTaken();
    acceptor_->Arm();
    OnBegin();
  } else {
    // The server is shutting down. An RPC that never began gets no other event.
    awaited_events_ = 1;
    Release();
  }
}

void Call::OnRead(bool ok) {
  acceptor_->host->partial_requests.Remove(partial_request_, request_.Length());
  // A call that has been evicted is finished already.
  if (acceptor_->host->idle_calls.Remove(reading_)) ok ? OnRequest(request_) : OnNoRequest();
  Release();
}

void Call::GiveUpReading(IdleCalls::Cause cause) {
  Finish(cause == IdleCalls::Cause::kTimeout
             ? Unavailable("the request did not arrive in time")
             : Overloaded(
                   "overloaded: the requests that are still arriving are too many or too large"));
}

void Call::OnDone() {
  if (context_.IsCancelled()) {
    cancellation_.request_stop();
    OnCancelled();
  }
  Release();
}

void Call::AwaitClient(IdleCalls::Entry& entry, size_t message_bytes) {
  if (acceptor_->host->idle_calls.Add(entry, message_bytes)) acceptor_->host->on_overload();
}

void Call::Release() {
  if (--awaited_events_ > 0) return;
  std::atomic<size_t>& live_calls = acceptor_->host->live_calls;
  delete this;
  if (--live_calls == 0) live_calls.notify_all();
}

}  // namespace hotrow
