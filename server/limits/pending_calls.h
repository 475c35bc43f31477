// Bounds the calls that gRPC has read, and that no polling thread has taken yet. Thread-safe.
//
// Any thread in gRPC may read any socket. One that has nothing else to do reads calls faster than
// they can be served, or even refused.

#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace hotrow {

class PendingCalls {
 public:
  explicit PendingCalls(int64_t limit) : limit_(limit) {}

  // Counts a new call, or returns false if there is no room for it.
  bool Admit() {
    if (admitted_ - taken_ >= limit_) return false;
    ++admitted_;
    return true;
  }

  void OnTaken() { ++taken_; }

  // gRPC drops the odd call that has been counted, such as one whose deadline passes just then. So
  // that those do not add up, call this about once a second, from one thread.
  void ForgetDropped() {
    const int64_t taken = taken_;
    const int64_t counted = admitted_ - taken;
    if (std::exchange(taken_before_, taken) == taken) {
      admitted_ -= counted;  // Had any really been waiting, one would have been taken.
    } else if (counted > 0 && counted < limit_ / 2) {
      --admitted_;  // For a server that is never idle.
    }
  }

 private:
  const int64_t limit_;
  std::atomic<int64_t> admitted_ = 0;
  std::atomic<int64_t> taken_ = 0;
  int64_t taken_before_ = 0;
};

}  // namespace hotrow
