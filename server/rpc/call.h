// One RPC on a server's completion queue. A subclass serves one kind of method.
//
// Every method is served as a stream of bytes both ways, which on the wire is no different from a
// unary call. gRPC would keep a unary call to itself until the request had arrived, so the server
// could not count or end the calls that never send one.
//
// A call deletes itself once its last operation has completed and gRPC has reported the RPC done.

#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <stop_token>

#include "absl/status/status.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/limits/idle_calls.h"
#include "server/limits/partial_requests.h"
#include "server/limits/pending_calls.h"
#include "server/rpc/event.h"

namespace hotrow {

class Call;

using CallFactory = std::function<std::unique_ptr<Call>()>;
using ByteStream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

// What the calls of one server share.
struct CallHost {
  PendingCalls pending_calls;
  IdleCalls idle_calls;
  PartialRequests partial_requests;
  std::function<void()> on_overload;   // Must be quick.
  std::atomic<size_t> live_calls = 0;  // Notified when it falls to zero.
};

// Keeps calls waiting for one method on one queue. When an RPC arrives, a new call starts waiting
// in its place.
struct Acceptor {
  // Makes one more call wait for a client.
  void Arm() const;

  CallHost* host;
  CallFactory make_call;
  std::function<void(grpc::ServerContext&, ByteStream&, Event& accepted)> request_rpc;
};

class Call {
 public:
  virtual ~Call() = default;

 protected:
  // The call has begun. This may finish it instead of reading its request.
  virtual void OnBegin() { Read(); }

  // Each of these two must lead to one call of Read(), Write(), Finish() or Fail(), now or later.
  virtual void OnRequest(grpc::ByteBuffer& request) = 0;
  virtual void OnWritten(bool /*sent*/) {}

  // The client has no more requests, or has gone. This must finish the call.
  virtual void OnNoRequest();

  virtual void OnFinished(bool /*sent*/) {}
  virtual void OnCancelled() {}

  // The call may be deleted before any of these returns.
  void Read();
  void Write(const grpc::ByteBuffer& reply) { stream_.Write(reply, &written_); }
  void Finish(const grpc::ByteBuffer& reply);
  void Finish(const absl::Status& status);

  // The same as Finish(), for a reply whose memory no budget counts. Its call may be evicted.
  void FinishUncounted(const grpc::ByteBuffer& reply);

  grpc::ServerContext& context() { return context_; }
  std::stop_token cancelled() const { return cancellation_.get_token(); }

  // The time that the client has left. It may be Duration::max().
  Duration TimeLeft() const;

 private:
  friend Acceptor;

  void OnAccepted(bool ok);
  void OnRead(bool ok);
  void GiveUpReading(IdleCalls::Cause cause);
  void OnDone();
  void AwaitClient(IdleCalls::Entry& entry, size_t message_bytes = 0);
  void Release();

  const Acceptor* acceptor_ = nullptr;
  grpc::ServerContext context_;
  ByteStream stream_{&context_};
  grpc::ByteBuffer request_;
  std::stop_source cancellation_;
  std::atomic<int> awaited_events_ = 2;  // `done_`, `finished_` and any read that is under way.
  bool is_uncounted_ = false;

  IdleCalls::Entry reading_{[this](IdleCalls::Cause cause) { GiveUpReading(cause); }};
  PartialRequests::Entry partial_request_{
      [this] { acceptor_->host->idle_calls.Evict(reading_, IdleCalls::Cause::kNoRoom); }};
  IdleCalls::Entry replying_{[this](IdleCalls::Cause) { context_.TryCancel(); }};

  Event accepted_ = [this](bool ok) { OnAccepted(ok); };
  Event read_ = [this](bool ok) { OnRead(ok); };
  Event written_ = [this](bool ok) { OnWritten(ok); };
  Event done_ = [this](bool) { OnDone(); };
  Event finished_ = [this](bool ok) {
    if (is_uncounted_) acceptor_->host->idle_calls.Remove(replying_);
    OnFinished(ok);
    Release();
  };
};

// The metadata key that says how long a client with a retry policy should wait after being refused
// for overload.
inline constexpr const char* kPushbackKey = "grpc-retry-pushback-ms";

}  // namespace hotrow
