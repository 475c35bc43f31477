#include "backends/buffer_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <mutex>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/units.h"

namespace hotrow {

// Idle buffers, a shelf for each power of two. The last in is the first out: it is still in cache.
class BufferPool::Shelves {
 public:
  explicit Shelves(size_t size) : size_(size) {}

  // Null if there is none.
  Buffer Take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    std::vector<Buffer>& shelf = ShelfFor(bytes);
    if (shelf.empty()) return nullptr;
    Buffer buffer = std::move(shelf.back());
    shelf.pop_back();
    idle_ -= bytes;
    return buffer;
  }

  void Lend(size_t bytes) { lent_ += bytes; }

  void Return(Buffer buffer, size_t bytes) {
    lent_ -= bytes;
    if (bytes > size_) return;
    std::vector<Buffer> surplus;  // Freed once the lock is released.
    const std::lock_guard lock(mutex_);
    // Sizes that were wanted once must not crowd out those wanted now, so the largest make room.
    for (size_t size = std::bit_floor(size_); idle_ + bytes > size_; size /= 2) {
      for (auto& shelf = ShelfFor(size); !shelf.empty() && idle_ + bytes > size_; idle_ -= size) {
        surplus.push_back(std::move(shelf.back()));
        shelf.pop_back();
      }
    }
    ShelfFor(bytes).push_back(std::move(buffer));
    idle_ += bytes;
  }

  bool scarce() const { return lent_ > size_; }

 private:
  std::vector<Buffer>& ShelfFor(size_t bytes) { return shelves_[std::countr_zero(bytes)]; }

  const size_t size_;
  std::atomic<size_t> lent_ = 0;
  std::mutex mutex_;
  size_t idle_ = 0;
  std::array<std::vector<Buffer>, 64> shelves_;
};

BufferPool::BufferPool(size_t size, Allocator allocate)
    : allocate_(std::move(allocate)), shelves_(std::make_shared<Shelves>(size)) {}

absl::StatusOr<BufferPool::Buffer> BufferPool::Borrow(size_t bytes) {
  bytes = std::bit_ceil(std::max(bytes, 16 * kKiB));
  Buffer buffer = shelves_->Take(bytes);
  if (!buffer) {
    HOTROW_ASSIGN_OR_RETURN(buffer, allocate_(bytes));
  }
  shelves_->Lend(bytes);
  std::byte* data = buffer.get();
  return Buffer(data, [shelves = shelves_, buffer = std::move(buffer), bytes](std::byte*) mutable {
    shelves->Return(std::move(buffer), bytes);
  });
}

bool BufferPool::scarce() const { return shelves_->scarce(); }

}  // namespace hotrow
