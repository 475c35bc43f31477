#include "backends/buffer_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/threads/mutex.h"
#include "base/units.h"

namespace hotrow {

// The idle buffers, in one list for each power of two. The buffer that was returned last is reused
// first, since it is the most likely to be in the CPU's cache.
class BufferPool::FreeLists {
 public:
  explicit FreeLists(size_t size) : size_(size) {}

  // Returns null if no buffer of this size is idle.
  Buffer Take(size_t bytes) {
    const MutexLock lock(mutex_);
    std::vector<Buffer>& list = ListFor(bytes);
    if (list.empty()) return nullptr;
    Buffer buffer = std::move(list.back());
    list.pop_back();
    idle_ -= bytes;
    return buffer;
  }

  void Lend(size_t bytes) { lent_ += bytes; }

  void Return(Buffer buffer, size_t bytes) {
    lent_ -= bytes;
    if (bytes > size_) return;
    std::vector<Buffer> surplus;  // These are freed after the lock is released.
    const MutexLock lock(mutex_);
    // The largest buffers are freed first, so that a rare large batch does not fill the pool for
    // good.
    for (size_t size = std::bit_floor(size_); idle_ + bytes > size_; size /= 2) {
      for (auto& list = ListFor(size); !list.empty() && idle_ + bytes > size_; idle_ -= size) {
        surplus.push_back(std::move(list.back()));
        list.pop_back();
      }
    }
    ListFor(bytes).push_back(std::move(buffer));
    idle_ += bytes;
  }

  bool scarce() const { return lent_ > size_; }

 private:
  std::vector<Buffer>& ListFor(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return lists_[std::countr_zero(bytes)];
  }

  const size_t size_;
  std::atomic<size_t> lent_ = 0;
  Mutex mutex_;
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;
  std::array<std::vector<Buffer>, 64> lists_ ABSL_GUARDED_BY(mutex_);
};

BufferPool::BufferPool(size_t size, Allocator allocate)
    : allocate_(std::move(allocate)), free_lists_(std::make_shared<FreeLists>(size)) {}

absl::StatusOr<BufferPool::Buffer> BufferPool::Borrow(size_t bytes) {
  bytes = std::bit_ceil(std::max(bytes, 16 * kKiB));
  Buffer buffer = free_lists_->Take(bytes);
  if (!buffer) {
    HOTROW_ASSIGN_OR_RETURN(buffer, allocate_(bytes));
  }
  free_lists_->Lend(bytes);
  std::byte* data = buffer.get();
  return Buffer(data, [free_lists = free_lists_, buffer = std::move(buffer), bytes](
                          std::byte*) mutable { free_lists->Return(std::move(buffer), bytes); });
}

bool BufferPool::scarce() const { return free_lists_->scarce(); }

}  // namespace hotrow
