#include "server/rpc/health.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "server/rpc/query_call.h"

namespace hotrow {
namespace {

constexpr const char* kService = "grpc.health.v1.Health";

// A port allows one watch for each of its connections, and this many more.
constexpr size_t kSpareWatches = 256;

}  // namespace

// One call of Health.Watch, which streams each change of status to its client.
class Health::Watch final : public Call {
 public:
  Watch(Health& health, IdleCalls& limit) : health_(health), limit_(limit) {}

  // Starts the next operation, if one is due and none is pending.
  void Update() ABSL_EXCLUSIVE_LOCKS_REQUIRED(health_.mutex_) {
    if (!health_.watches_.contains(this) || writing_) return;
    const Response::ServingStatus status = health_.StatusOf(request_.service());
    if (status != last_sent_ && !cancelled().stop_requested()) {
      Response response;
      response.set_status(status);
      last_sent_ = status;
      writing_ = true;
      Write(Serialize(response));
    } else if (health_.ending_ || cancelled().stop_requested()) {
      health_.watches_.erase(this);
      Finish(Unavailable("the server is shutting down"));
    }
  }

 private:
  friend Health;

  void OnRequest(grpc::ByteBuffer& request) override {
    const absl::Status parsed = ParseQuery(request, request_);
    request.Clear();
    if (!parsed.ok()) return Finish(parsed);
    limit_.Add(watching_);
    const MutexLock lock(health_.mutex_);
    health_.watches_.insert(this);
    Update();
  }

  void OnWritten(bool /*sent*/) override {
    const MutexLock lock(health_.mutex_);
    writing_ = false;
    Update();
  }

  void OnCancelled() override {
    const MutexLock lock(health_.mutex_);
    Update();
  }

  void OnFinished(bool /*sent*/) override { limit_.Remove(watching_); }

  Health& health_;
  IdleCalls& limit_;
  IdleCalls::Entry watching_{[this](IdleCalls::Cause) { context().TryCancel(); }};
  Request request_;
  std::optional<Response::ServingStatus> last_sent_ ABSL_GUARDED_BY(health_.mutex_);
  bool writing_ ABSL_GUARDED_BY(health_.mutex_) = false;
};

void Health::AddTo(RpcServer& server) {
  IdleCalls& limit = watch_limits_.emplace_back(
      [&server] { return (server.connection_count() + kSpareWatches) * kCallBytes; });
  server.Add(kService, "Check",
             QuickQuery(QueryOf<Request>(std::bind_front(&Health::Check, this))));
  server.Add(kService, "Watch", [this, &limit] { return std::make_unique<Watch>(*this, limit); });
}

absl::StatusOr<Health::Response> Health::Check(const Request& request) {
  const MutexLock lock(mutex_);
  Response response;
  response.set_status(StatusOf(request.service()));
  if (response.status() != Response::SERVICE_UNKNOWN) return response;
  return NotFound("unknown service {}; ask for '' or 'liveness'", Quote(request.service()));
}

bool Health::live() {
  const MutexLock lock(mutex_);
  return live_;
}

bool Health::ready() {
  const MutexLock lock(mutex_);
  return live_ && ready_;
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
  if (service == "liveness") return live_ ? Response::SERVING : Response::NOT_SERVING;
  if (service.empty() || std::ranges::count(services_, service) > 0) {
    return live_ && ready_ ? Response::SERVING : Response::NOT_SERVING;
  }
  return Response::SERVICE_UNKNOWN;
}

void Health::UpdateWatches() {
  // A copy, because a watch that ends leaves the set.
  for (Watch* watch : std::vector(watches_.begin(), watches_.end())) {
    watch->health_.mutex_.AssumeHeld();  // It is `mutex_`.
    watch->Update();
  }
}

}  // namespace hotrow
