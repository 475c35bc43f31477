// Bounds the memory of calls that wait for their clients, and that no other limit counts: a call
// that has not sent its request, say. At the limit the oldest are evicted, since a client that
// means to go on does so soon. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "base/threads/mutex.h"
#include "base/units.h"

namespace hotrow {

// About what gRPC and this server hold for a call, besides its messages.
inline constexpr size_t kCallBytes = 16 * kKiB;

class IdleCalls {
 public:
  enum class Cause : uint8_t { kNoRoom, kTimeout };

  // A call has one of these for each way in which it can wait.
  class Entry {
   public:
    // `evict` must end the call. It runs under a lock, for which Remove() waits.
    explicit Entry(absl::AnyInvocable<void(Cause)> evict) : evict_(std::move(evict)) {}

   private:
    friend IdleCalls;

    absl::AnyInvocable<void(Cause)> evict_;
    size_t bytes_ = 0;  // 0 unless it is in a list.
    size_t tick_ = 0;
    std::list<Entry*>::iterator position_;
  };

  // `limit` gives the most bytes that the calls may hold.
  explicit IdleCalls(std::function<size_t()> limit) : limit_(std::move(limit)) {}

  // Returns whether other calls were evicted to make room.
  bool Add(Entry& entry, size_t message_bytes = 0) {
    const size_t limit = limit_();
    const MutexLock lock(mutex_);
    entry.bytes_ = kCallBytes + message_bytes;
    bytes_ += entry.bytes_;
    const size_t before = entries_.size();
    while (bytes_ > limit && !entries_.empty()) EraseAndEvict(*entries_.front(), Cause::kNoRoom);
    entry.tick_ = ticks_;
    entry.position_ = entries_.insert(entries_.end(), &entry);
    return entries_.size() <= before;
  }

  // Returns false if the entry has been evicted, or was never added.
  bool Remove(Entry& entry) {
    const MutexLock lock(mutex_);
    if (entry.bytes_ == 0) return false;
    Erase(entry);
    return true;
  }

  // Does nothing if the entry has been evicted or removed.
  void Evict(Entry& entry, Cause cause) {
    const MutexLock lock(mutex_);
    if (entry.bytes_ > 0) EraseAndEvict(entry, cause);
  }

  // Evicts the calls that have now waited through more than `most` ticks. Counting ticks saves each
  // call from reading the clock.
  void Tick(size_t most) {
    const MutexLock lock(mutex_);
    ++ticks_;
    while (!entries_.empty() && ticks_ - entries_.front()->tick_ > most)
      EraseAndEvict(*entries_.front(), Cause::kTimeout);
  }

 private:
  void EraseAndEvict(Entry& entry, Cause cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Erase(entry);
    entry.evict_(cause);
  }

  void Erase(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    bytes_ -= std::exchange(entry.bytes_, 0);
    entries_.erase(entry.position_);
  }

  const std::function<size_t()> limit_;
  Mutex mutex_;
  std::list<Entry*> entries_ ABSL_GUARDED_BY(mutex_);  // The oldest is first.
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t ticks_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace hotrow
