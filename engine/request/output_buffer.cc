#include "engine/request/output_buffer.h"

#include <utility>

#include "base/bits.h"
#include "base/status.h"
#include "base/system/exhaustion.h"

namespace hotrow {
namespace {

// Matrices start at multiples of this, which suits every output type.
constexpr size_t kAlignment = 16;

// The pool rounds sizes up. Once slow readers hold all of its buffers, further replies take only
// the memory that limits.max_in_flight_size counts.
absl::StatusOr<BufferPool::Buffer> Allocate(BufferPool& pool, size_t bytes) {
  if (!pool.scarce()) return pool.Borrow(bytes);
  return BufferPool::Buffer(std::make_unique_for_overwrite<std::byte[]>(bytes));
}

}  // namespace

size_t OutputBuffer::Add(size_t bytes) {
  return std::exchange(bytes_, bytes_ + RoundUp(bytes, kAlignment));
}

absl::StatusOr<std::byte*> OutputBuffer::Get() {
  const MutexLock lock(mutex_);
  if (!buffer_) {
    const auto allocate = [this] {
      return on_device_ ? pool_->Borrow(bytes_) : Allocate(*pool_, bytes_);
    };
    HOTROW_ASSIGN_OR_RETURN(buffer_, CatchExhaustion(allocate));
  }
  return buffer_.get();
}

Lease OutputBuffer::lease() const {
  const MutexLock lock(mutex_);
  return buffer_;
}

}  // namespace hotrow
