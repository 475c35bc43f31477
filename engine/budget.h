// Counts bytes against a limit. Thread-safe.

#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

namespace hotrow {

class Budget {
 public:
  // Bytes that count until this is destroyed, which may be after the budget is.
  class Share {
   public:
    Share() = default;
    Share(Share&&) = default;
    Share& operator=(Share other) noexcept {
      std::swap(used_, other.used_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Share() {
      if (used_) *used_ -= bytes_;
    }

   private:
    friend Budget;

    std::shared_ptr<std::atomic<size_t>> used_;
    size_t bytes_ = 0;
  };

  explicit Budget(size_t limit) : limit_(limit) {}

  size_t used() const { return *used_; }

  // Nothing if that would pass the limit.
  std::optional<Share> Reserve(size_t bytes) {
    size_t before = used();
    do {
      if (bytes > limit_ - before) return std::nullopt;
    } while (!used_->compare_exchange_weak(before, before + bytes));
    Share share;
    share.used_ = used_;
    share.bytes_ = bytes;
    return share;
  }

 private:
  const size_t limit_;
  const std::shared_ptr<std::atomic<size_t>> used_ = std::make_shared<std::atomic<size_t>>(0);
};

}  // namespace hotrow
