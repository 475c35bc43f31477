#include "loadtest/verify/freshness.h"

#include <algorithm>
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "engine/model/model_plan.h"

namespace hotrow::loadtest {
namespace {

// This many replies in a row must be up to date, so that every replica is asked.
constexpr size_t kConsecutiveReplies = 64;
constexpr Duration kPause = std::chrono::milliseconds(50);

struct UpdateState {
  auto operator<=>(const UpdateState&) const = default;

  uint64_t version = 0;  // 0 if the checkpoint is a single file, with no versions.
  uint64_t delta = 0;
};

// Returns the last published delta of version `pinned`, or of the newest version if that is 0.
absl::StatusOr<UpdateState> Published(const ModelOptions& model, uint64_t pinned) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<VersionFolder> versions, VersionsOf(model));
  if (versions[0].path.empty()) return UpdateState();
  const auto version =
      pinned == 0 ? versions.begin() : std::ranges::find(versions, pinned, &VersionFolder::number);
  if (version == versions.end()) return UpdateState{pinned};
  HOTROW_ASSIGN_OR_RETURN(const LogListing log, version->ListLog());
  return UpdateState{version->number, log.last};
}

absl::Status CheckReplicas(const client::Client& replicas, const v1::LookupRequest& request,
                           UpdateState wanted) {
  for (size_t i = 0; i < kConsecutiveReplies; ++i) {
    HOTROW_ASSIGN_OR_RETURN(const v1::LookupResponse reply, replicas.Lookup(request));
    if (UpdateState{reply.model_version(), reply.delta()} >= wanted) continue;
    return FailedPrecondition("it answers from version {} with delta {}", reply.model_version(),
                              reply.delta());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WaitForLatest(const ModelOptions& model, const client::Client& replicas,
                           const v1::LookupRequest& request, Duration timeout,
                           const std::stop_token& stop) {
  const uint64_t pinned =
      request.model_version() != 0 ? request.model_version() : model.versions.default_version;
  const TimePoint deadline = SystemClock().Now() + timeout;
  for (UpdateState wanted{UINT64_MAX};;) {
    // Do not wait for what is published after this check began, or for what has been removed.
    HOTROW_ASSIGN_OR_RETURN(const UpdateState published, Published(model, pinned));
    wanted = std::min(wanted, published);
    if (wanted.version == 0) return absl::OkStatus();
    const absl::Status status = CheckReplicas(replicas, request, wanted);
    if (status.ok()) return absl::OkStatus();
    const TimePoint now = SystemClock().Now();
    if (now < deadline && SleepUntil(now + kPause, stop)) continue;
    return FailedPrecondition("the server has not reached version {} with delta {} within {}: {}",
                              wanted.version, wanted.delta, FormatDuration(timeout),
                              Message(status));
  }
}

}  // namespace hotrow::loadtest
