#include "engine/request/memory_budget.h"

#include <algorithm>

#include "absl/strings/cord.h"
#include "base/status.h"
#include "base/units.h"

namespace hotrow {
namespace {

constexpr const char* kOverloadedKey = "hotrow/overloaded";

}  // namespace

absl::Status Overloaded(std::string_view why) {
  absl::Status status = Unavailable("{}", why);
  status.SetPayload(kOverloadedKey, absl::Cord());
  return status;
}

bool IsOverloaded(const absl::Status& status) {
  return status.GetPayload(kOverloadedKey).has_value();
}

MemoryBudget::Reservation::~Reservation() {
  if (!used_) return;
  (*used_)[model_] -= bytes_;
  used_->back() -= bytes_;
}

MemoryBudget::MemoryBudget(size_t limit, size_t models)
    : limit_(limit),
      limit_of_model_(limit - limit / 2 + limit / 2 / std::max<size_t>(models, 1)),
      used_(std::make_shared<Counts>(models + 1)) {}

absl::StatusOr<MemoryBudget::Reservation> MemoryBudget::Reserve(size_t model, size_t bytes,
                                                                size_t reserved) {
  if (reserved + bytes > limit_) {
    return ResourceExhausted(
        "the request and its reply take {} bytes; limits.max_in_flight_size is {}",
        reserved + bytes, FormatSize(limit_));
  }
  // A model's only request may have all the room that there is.
  std::atomic<size_t>& of_model = (*used_)[model];
  const bool greedy = of_model > reserved && of_model + bytes > limit_of_model_;
  size_t before = used();
  do {
    if (greedy || bytes > limit_ - before) {
      return Overloaded(
          fmt::format("overloaded: {} more would pass {}limits.max_in_flight_size, which is {}",
                      FormatSize(bytes), bytes > limit_ - before ? "" : "this model's part of ",
                      FormatSize(limit_)));
    }
  } while (!used_->back().compare_exchange_weak(before, before + bytes));
  of_model += bytes;
  Reservation reservation;
  reservation.used_ = used_;
  reservation.model_ = model;
  reservation.bytes_ = bytes;
  return reservation;
}

}  // namespace hotrow
