// Turns SIGTERM and SIGINT into a stop request. Make it before any other thread, so that they all
// inherit the blocked signals.

#pragma once

#include <pthread.h>

#include <csignal>
#include <stop_token>
#include <thread>

namespace hotrow::cli {

class StopSignal {
 public:
  StopSignal() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    waiter_ = std::jthread([this] {
      int signal = 0;
      sigwait(&signals_, &signal);
      source_.request_stop();
    });
  }

  ~StopSignal() {
    if (waiter_.joinable()) pthread_kill(waiter_.native_handle(), SIGINT);
  }

  std::stop_token token() const { return source_.get_token(); }

  // After this, another Ctrl-C ends the process at once.
  void Await() {
    waiter_.join();
    sigdelset(&signals_, SIGTERM);
    pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  }

 private:
  sigset_t signals_{};
  std::stop_source source_;
  std::jthread waiter_;
};

}  // namespace hotrow::cli
