#include "server/rpc/health.h"

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/text.h"
#include "hotrow/v1/embeddings.grpc.pb.h"
#include "server/rpc/grpc_setup.h"

namespace hotrow {

// One call of Health.Watch, which streams each change of status to its client.
class Health::Watch final : public Call {
 public:
  explicit Watch(Health& health) : health_(health) {}

  // Starts the next operation, if one is due and none is pending.
  void Update() ABSL_EXCLUSIVE_LOCKS_REQUIRED(health_.mutex_) {
    if (!health_.watches_.contains(this) || writing_) return;
    const Response::ServingStatus status = health_.StatusOf(request_.service());
    if (status != last_sent_ && !cancelled().stop_requested()) {
      Response response;
      response.set_status(status);
      last_sent_ = status;
      writing_ = true;
      writer_.Write(response, &written_);
    } else if (health_.ending_ || cancelled().stop_requested()) {
      health_.watches_.erase(this);
      writer_.Finish(ToGrpc(Unavailable("the server is shutting down")), finished());
    }
  }

 private:
  friend Health;

  void Request(grpc::ServerCompletionQueue* queue, Event* accepted) override {
    health_.service_.RequestWatch(&context(), &request_, &writer_, queue, queue, accepted);
  }

  void Handle() override {
    const MutexLock lock(health_.mutex_);
    health_.watches_.insert(this);
    Update();
  }

  void OnCancelled() override {
    const MutexLock lock(health_.mutex_);
    Update();
  }

  Health& health_;
  Health::Request request_;
  grpc::ServerAsyncWriter<Response> writer_{&context()};
  std::optional<Response::ServingStatus> last_sent_ ABSL_GUARDED_BY(health_.mutex_);
  bool writing_ ABSL_GUARDED_BY(health_.mutex_) = false;
  Event written_ = [this](bool) {
    const MutexLock lock(health_.mutex_);
    writing_ = false;
    Update();
  };
};

Health::Health() {
  check_.method = std::bind_front(&decltype(service_)::RequestCheck, &service_);
  check_.answer = [this](const Request& request) -> absl::StatusOr<Response> {
    const MutexLock lock(mutex_);
    Response response;
    response.set_status(StatusOf(request.service()));
    if (response.status() != Response::SERVICE_UNKNOWN) return response;
    return NotFound("unknown service {}; ask for '' or 'liveness'", Quote(request.service()));
  };
}

void Health::Accept(grpc::ServerCompletionQueue& queue, Acceptors& acceptors) {
  acceptors.Add(queue, 1, [this] { return check_.NewCall(); });
  acceptors.Add(queue, 1, [this] { return std::make_unique<Watch>(*this); });
}

bool Health::live() {
  const MutexLock lock(mutex_);
  return IsLive();
}

bool Health::ready() {
  const MutexLock lock(mutex_);
  return IsLive() && ready_;
}

void Health::SetReady(bool ready) {
  const MutexLock lock(mutex_);
  ready_ = ready;
  UpdateWatches();
}

bool Health::Fail() {
  const MutexLock lock(mutex_);
  const bool was_live = std::exchange(live_, false);
  UpdateWatches();
  return was_live;
}

void Health::EndWatches() {
  const MutexLock lock(mutex_);
  ending_ = true;
  UpdateWatches();
}

Health::Response::ServingStatus Health::StatusOf(const std::string& service) const {
  if (service == "liveness") return IsLive() ? Response::SERVING : Response::NOT_SERVING;
  if (service.empty() || service == v1::Embeddings::service_full_name()) {
    return IsLive() && ready_ ? Response::SERVING : Response::NOT_SERVING;
  }
  return Response::SERVICE_UNKNOWN;
}

bool Health::IsLive() const { return live_ && !ListenerHasFailed(); }

void Health::UpdateWatches() {
  // A copy, because a watch that ends leaves the set.
  for (Watch* watch : std::vector(watches_.begin(), watches_.end())) {
    watch->health_.mutex_.AssumeHeld();  // It is `mutex_`.
    watch->Update();
  }
}

}  // namespace hotrow
