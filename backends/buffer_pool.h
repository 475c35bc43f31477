// Recycles output buffers, since fresh memory costs a page fault for every 4 KiB. Thread-safe.

#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"

namespace hotrow {

class BufferPool {
 public:
  using Buffer = std::shared_ptr<std::byte[]>;
  using Allocator = std::function<absl::StatusOr<Buffer>(size_t bytes)>;

  // The pool keeps at most `size` bytes idle, and is scarce while more than that is lent.
  BufferPool(size_t size, Allocator allocate);

  // At least `bytes`, holding whatever was there before. The buffer returns to the pool when its
  // last owner lets go, and may outlive the pool.
  absl::StatusOr<Buffer> Borrow(size_t bytes);

  bool scarce() const;

 private:
  class FreeLists;

  const Allocator allocate_;
  const std::shared_ptr<FreeLists> free_lists_;
};

}  // namespace hotrow
