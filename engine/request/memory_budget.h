// Counts bytes against limits.max_in_flight_size. Thread-safe.

#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace hotrow {

// UNAVAILABLE for lack of room, so that a retry should wait.
absl::Status Overloaded(std::string_view why);
bool IsOverloaded(const absl::Status& status);

// No one model can take all the room: each may have half of it, and an equal part of the rest.
class MemoryBudget {
  // Per model, and then in all.
  using Counts = std::vector<std::atomic<size_t>>;

 public:
  // Bytes that count until this is destroyed, which may be after the budget is.
  class Reservation {
   public:
    Reservation() = default;
    Reservation(Reservation&&) = default;
    Reservation& operator=(Reservation other) noexcept {
      std::swap(used_, other.used_);
      std::swap(model_, other.model_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Reservation();

   private:
    friend MemoryBudget;

    std::shared_ptr<Counts> used_;
    size_t model_ = 0;
    size_t bytes_ = 0;
  };

  MemoryBudget(size_t limit, size_t models);

  size_t used() const { return used_->back(); }

  // For a request that holds `reserved` already. RESOURCE_EXHAUSTED if it could never fit.
  absl::StatusOr<Reservation> Reserve(size_t model, size_t bytes, size_t reserved = 0);

 private:
  const size_t limit_;
  const size_t limit_of_model_;
  const std::shared_ptr<Counts> used_;
};

}  // namespace hotrow
