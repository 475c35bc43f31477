#include "server/rpc/call.h"

#include <string>

#include "grpcpp/alarm.h"

namespace hotrow {

void Acceptor::Arm() const {
  ++*live_calls;
  Call* call = make_call().release();
  call->acceptor_ = this;
  call->context_.AsyncNotifyWhenDone(&call->done_);
  call->Request(queue, &call->accepted_);
}

void Acceptors::Add(grpc::ServerCompletionQueue& queue, size_t count,
                    std::function<std::unique_ptr<Call>()> make_call) {
  acceptors_.push_back({&queue, &live_calls_, std::move(make_call)});
  for (size_t i = 0; i < count; ++i) acceptors_.back().Arm();
}

void Acceptors::AwaitNoCalls() const {
  while (const size_t live = live_calls_) live_calls_.wait(live);
}

void Post(grpc::CompletionQueue& queue, absl::AnyInvocable<void()> task) {
  struct Posted {
    absl::AnyInvocable<void()> task;
    grpc::Alarm alarm;
    Event event = [this](bool) { std::unique_ptr<Posted>(this)->task(); };
  };
  auto* posted = new Posted{std::move(task)};
  posted->alarm.Set(&queue, gpr_inf_past(GPR_CLOCK_MONOTONIC), &posted->event);
}

void HandleEvents(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) (*static_cast<Event*>(tag))(ok);
}

void Call::OnAccepted(bool ok) {
  if (ok) {
    acceptor_->Arm();
    Handle();
  } else {
    // The server is shutting down. An RPC that never began gets no other event.
    awaited_events_ = 1;
    Release();
  }
}

void Call::OnDone() {
  if (context_.IsCancelled()) {
    cancellation_.request_stop();
    OnCancelled();
  }
  Release();
}

void Call::Release() {
  if (--awaited_events_ > 0) return;
  std::atomic<size_t>& live_calls = *acceptor_->live_calls;
  delete this;
  if (--live_calls == 0) live_calls.notify_all();
}

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

}  // namespace hotrow
