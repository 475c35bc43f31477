// Turns SIGTERM and SIGINT into a stop request. After that, another Ctrl-C ends the process at
// once. Make it before any other thread, so that they all inherit the blocked signals.

#pragma once

#include <pthread.h>

#include <csignal>
#include <stop_token>
#include <thread>

#include "base/clock.h"

namespace hotrow::cli {

class StopSignal {
 public:
  StopSignal() {
    sigemptyset(&signals_);
    for (const int signal : {SIGTERM, SIGINT, kDismiss}) sigaddset(&signals_, signal);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    waiter_ = std::jthread([this] { Listen(); });
  }

  ~StopSignal() { pthread_kill(waiter_.native_handle(), kDismiss); }

  std::stop_token token() const { return source_.get_token(); }

  void Await() const { SleepUntil(kNever, token()); }

 private:
  // Otherwise ignored, and sent only to processes that ask for it.
  static constexpr int kDismiss = SIGURG;

  void Listen() {
    for (int signal = 0; sigwait(&signals_, &signal) == 0 && signal != kDismiss;) {
      if (!source_.request_stop() && signal == SIGINT) {
        pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
        std::raise(SIGINT);
        pthread_sigmask(SIG_BLOCK, &signals_, nullptr);  // It may be set to be ignored.
      }
    }
  }

  sigset_t signals_{};
  std::stop_source source_;
  std::jthread waiter_;
};

}  // namespace hotrow::cli
