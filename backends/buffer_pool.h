// A pool that reuses output buffers, since newly allocated memory costs a page fault for every 4
// KiB. Thread-safe.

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

  // The pool keeps at most `size` bytes of idle buffers.
  BufferPool(size_t size, Allocator allocate);

  // Returns an uninitialised buffer of at least `bytes`. The buffer goes back to the pool when its
  // last reference is released, and may outlive the pool.
  absl::StatusOr<Buffer> Borrow(size_t bytes);

  // Whether more than the pool's `size` is in use. Borrow() still works then.
  bool scarce() const;

 private:
  class FreeLists;

  const Allocator allocate_;
  const std::shared_ptr<FreeLists> free_lists_;
};

}  // namespace hotrow
