// Cancels the calls whose clients do not read their replies, which would hold their room for good.
// Thread-safe.

#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <utility>

#include "base/clock.h"
#include "grpcpp/server_context.h"

namespace hotrow {

class SendWatchdog {
  struct Sending {
    grpc::ServerContext* call;  // Null once it has been cancelled.
    TimePoint since;
  };

 public:
  using Ticket = std::list<Sending>::iterator;

  explicit SendWatchdog(Duration timeout) : timeout_(timeout) {}

  // The call must stay until its ticket is handed back.
  Ticket Watch(grpc::ServerContext& call, TimePoint now) {
    const std::lock_guard lock(mutex_);
    alarm_->RingBy(now + timeout_);
    return sending_.insert(sending_.end(), {&call, now});
  }

  void Unwatch(Ticket ticket) {
    const std::lock_guard lock(mutex_);
    (ticket->call != nullptr ? sending_ : cancelled_).erase(ticket);
  }

  // For when others are being turned away: readers then get far less time.
  void MakeRoom(TimePoint now) { CancelUpTo(now - kPatienceWhenFull); }

 private:
  static constexpr Duration kPatienceWhenFull = std::chrono::seconds(2);

  void CancelUpTo(TimePoint time) {
    const std::lock_guard lock(mutex_);
    while (!sending_.empty() && sending_.front().since <= time) {
      std::exchange(sending_.front().call, nullptr)->TryCancel();
      cancelled_.splice(cancelled_.end(), sending_, sending_.begin());
    }
    if (!sending_.empty()) alarm_->RingBy(sending_.front().since + timeout_);
  }

  const Duration timeout_;
  std::mutex mutex_;
  std::list<Sending> sending_;  // The oldest first.
  std::list<Sending> cancelled_;
  const std::unique_ptr<Alarm> alarm_ =
      SystemClock().NewAlarm([this] { CancelUpTo(SystemClock().Now() - timeout_); });
};

}  // namespace hotrow
