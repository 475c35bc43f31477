// Looks for the highest rate that holds a target. It only says what to try next.

#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

namespace hotrow::loadtest {

// Doubles or halves the rate until one has held and one has not, and then bisects.
class RateSearch {
 public:
  explicit RateSearch(double guess) : next_(Whole(guess)) {}

  // Unset once the search is over.
  std::optional<double> next() const { return next_; }

  // How the rate that next() gave has fared.
  void Record(bool held) {
    (held ? held_ : failed_) = next_;
    const double rate = Whole(failed_ ? (held_.value_or(0) + *failed_) / 2 : 2 * *held_);
    const bool close = held_ && failed_ && *failed_ <= *held_ * (1 + kPrecision);
    const bool done = close || rate == held_ || rate == failed_ || ++steps_ == kMaxSteps;
    next_ = done ? std::nullopt : std::optional(rate);
  }

  static constexpr double kPrecision = 0.05;
  static constexpr int kMaxSteps = 10;

 private:
  static double Whole(double rate) { return std::max(std::round(rate), 1.0); }

  std::optional<double> next_;
  std::optional<double> held_;
  std::optional<double> failed_;
  int steps_ = 0;
};

}  // namespace hotrow::loadtest
