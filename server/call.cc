#include "server/call.h"

#include <string>

namespace hotrow {

void Acceptor::Arm() const {
  ++*live_calls;
  Call* call = make_call().release();
  call->acceptor_ = this;
  call->context_.AsyncNotifyWhenDone(&call->done_);
  call->Request(queue, &call->accepted_);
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
    cancelled_ = true;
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
