// Searches for the highest request rate at which a server meets its targets. It only chooses the
// rates; the caller runs them. A RateSearch is not thread-safe.

#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

namespace hotrow::loadtest {

// Doubles or halves the rate until one rate has passed and one has failed, and then bisects.
class RateSearch {
 public:
  explicit RateSearch(double guess) : next_(Whole(guess)) {}

  // Returns the rate to try next, or nothing once the search is over.
  std::optional<double> next() const { return next_; }

  // Records whether the rate that next() returned has met the targets.
  void Record(bool passed) {
    (passed ? passed_ : failed_) = next_;
    const double rate = Whole(failed_ ? (passed_.value_or(0) + *failed_) / 2 : 2 * *passed_);
    const bool close = passed_ && failed_ && *failed_ <= *passed_ * (1 + kPrecision);
    const bool done = close || rate == passed_ || rate == failed_ || ++steps_ == kMaxSteps;
    next_ = done ? std::nullopt : std::optional(rate);
  }

  // The search ends when a rate has failed within this fraction of one that has passed.
  static constexpr double kPrecision = 0.05;
  static constexpr int kMaxSteps = 10;

 private:
  static double Whole(double rate) { return std::max(std::round(rate), 1.0); }

  std::optional<double> next_;
  std::optional<double> passed_;
  std::optional<double> failed_;
  int steps_ = 0;
};

}  // namespace hotrow::loadtest
