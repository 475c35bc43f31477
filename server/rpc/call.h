// Runs RPCs on gRPC's completion queues. Any thread that polls a queue may handle a call's events.
//
// An Acceptor keeps a Call waiting for one method. When an RPC arrives, a new Call starts
// waiting in its place, and its Handle() runs. A call deletes itself once its last operation has
// completed and gRPC has reported the RPC done.

#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <stop_token>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "grpcpp/completion_queue.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "grpcpp/support/async_unary_call.h"

namespace hotrow {

// Every tag on a queue points to one of these, which the polling thread calls.
using Event = absl::AnyInvocable<void(bool ok)>;

class Call;

struct Acceptor {
  // Makes one more call wait for a client.
  void Arm() const;

  grpc::ServerCompletionQueue* queue;
  std::atomic<size_t>* live_calls;  // Notified when it falls to zero.
  std::function<std::unique_ptr<Call>()> make_call;
};

// The calls that wait on a server's queues.
class Acceptors {
 public:
  // Keeps `count` calls waiting for one method.
  void Add(grpc::ServerCompletionQueue& queue, size_t count,
           std::function<std::unique_ptr<Call>()> make_call);

  // Waits until every call has been deleted. Call it after shutting the server down, and before
  // shutting the queues down, since a call may use its queue to the end.
  void AwaitNoCalls() const;

 private:
  std::deque<Acceptor> acceptors_;  // A deque, because calls point to its elements.
  std::atomic<size_t> live_calls_ = 0;
};

// Handles events until the queue has been shut down and is empty.
void HandleEvents(grpc::CompletionQueue& queue);

// Has a thread that polls `queue` run `task`. The queue must not be shut down before then.
void Post(grpc::CompletionQueue& queue, absl::AnyInvocable<void()> task);

class Call {
 public:
  virtual ~Call() = default;

 protected:
  // Asks the service for the method's next RPC.
  virtual void Request(grpc::ServerCompletionQueue* queue, Event* accepted) = 0;

  // Serves the RPC. Now or later, it must start exactly one gRPC operation with the tag finished().
  virtual void Handle() = 0;

  virtual void OnFinished(bool /*sent*/) {}
  virtual void OnCancelled() {}

  grpc::ServerContext& context() { return context_; }
  std::stop_token cancelled() const { return cancellation_.get_token(); }
  Event* finished() { return &finished_; }

 private:
  friend Acceptor;

  void OnAccepted(bool ok);
  void OnDone();
  void Release();

  const Acceptor* acceptor_ = nullptr;
  grpc::ServerContext context_;
  std::stop_source cancellation_;
  std::atomic<int> awaited_events_ = 2;
  Event accepted_ = [this](bool ok) { OnAccepted(ok); };
  Event done_ = [this](bool) { OnDone(); };
  Event finished_ = [this](bool ok) {
    OnFinished(ok);
    Release();
  };
};

grpc::Status ToGrpc(const absl::Status& status);

// A unary method of a generated asynchronous service.
template <typename In, typename Out>
using UnaryMethod =
    std::function<void(grpc::ServerContext*, In*, grpc::ServerAsyncResponseWriter<Out>*,
                       grpc::CompletionQueue*, grpc::ServerCompletionQueue*, void*)>;

template <typename In, typename Out>
class UnaryCall : public Call {
 protected:
  // `method` must outlive the call.
  explicit UnaryCall(const UnaryMethod<In, Out>& method) : method_(method) {}

  In& request() { return request_; }

  // The call may be deleted before these return.
  void Finish(const Out& response) { writer_.Finish(response, grpc::Status::OK, finished()); }
  void Fail(const absl::Status& status) { writer_.FinishWithError(ToGrpc(status), finished()); }

 private:
  void Request(grpc::ServerCompletionQueue* queue, Event* accepted) final {
    method_(&context(), &request_, &writer_, queue, queue, accepted);
  }

  const UnaryMethod<In, Out>& method_;
  In request_;
  grpc::ServerAsyncResponseWriter<Out> writer_{&context()};
};

// A method of a generated asynchronous service that streams bytes both ways.
using ByteStream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;
using StreamMethod = std::function<void(grpc::ServerContext*, ByteStream*, grpc::CompletionQueue*,
                                        grpc::ServerCompletionQueue*, void*)>;

// A method that is answered at once, on the polling thread.
template <typename In, typename Out>
struct ImmediateMethod {
  std::unique_ptr<Call> NewCall() const {
    class ImmediateCall final : public UnaryCall<In, Out> {
     public:
      explicit ImmediateCall(const ImmediateMethod& owner)
          : UnaryCall<In, Out>(owner.method), owner_(owner) {}

     private:
      void Handle() override {
        const absl::StatusOr<Out> response = owner_.answer(this->request());
        response.ok() ? this->Finish(*response) : this->Fail(response.status());
      }

      const ImmediateMethod& owner_;
    };
    return std::make_unique<ImmediateCall>(*this);
  }

  UnaryMethod<In, Out> method;
  std::function<absl::StatusOr<Out>(const In&)> answer;
};

}  // namespace hotrow
