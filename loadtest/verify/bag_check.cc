#include "loadtest/verify/bag_check.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/status.h"
#include "tables/float_scan.h"
#include "tables/small_float.h"

namespace hotrow::loadtest {
namespace {

constexpr double kRelativeError = 1e-5;
constexpr size_t kMaxTries = 65'536;

// Rounds to the reply's type. Rounding is monotonic, so a correct answer lies between the rounded
// ends of its allowed range.
float Rounded(double value, OutputType type) {
  const auto single = static_cast<float>(value);
  if (type == OutputType::kFloat16) return HalfToFloat(FloatToHalf(single));
  return type == OutputType::kBfloat16 ? BfloatToFloat(FloatToBfloat(single)) : single;
}

// A backtracking search. It chooses a value for each term in turn, and abandons a choice as soon as
// no values of the later terms could bring some column to the answer.
class SumSearch {
 public:
  SumSearch(std::span<const Term> terms, std::span<const float> actual, OutputType type)
      : terms_(terms), actual_(actual), type_(type), chosen_(terms.size()), bounds_(actual.size()) {
    for (size_t i = 0; i < terms.size(); ++i) {
      if (terms[i].values.size() > 1) undecided_.push_back(i);
      float largest = 0;
      for (const ReferenceRow& row : terms[i].values)
        largest = std::max(largest, RangeOf(row.served).magnitude());
      tolerance_ += kRelativeError * terms[i].absolute_weight * largest;
      for (size_t column = 0; column < bounds_.size(); ++column) {
        const Bounds term = BoundsOf(terms[i], column);
        bounds_[column].low += term.low;
        bounds_[column].high += term.high;
      }
    }
  }

  absl::StatusOr<double> Run() {
    if (const std::optional<size_t> column = FindMiss(bounds_)) {
      return DataLoss("column {} is {}, but the checkpoint gives {:.7g}", *column, actual_[*column],
                      bounds_[*column].low);
    }
    if (Choose(undecided_, bounds_)) return ErrorAgainstSource();
    if (tries_ > kMaxTries) return NotFound("a delta in progress allows too many sums to try");
    return DataLoss("it is no sum of whole rows, from before or after the deltas in progress");
  }

 private:
  struct Bounds {
    double low = 0;
    double high = 0;
  };

  static Bounds BoundsOf(const Term& term, size_t column) {
    Bounds bounds{INFINITY, -INFINITY};
    for (const ReferenceRow& row : term.values) {
      bounds.low = std::min(bounds.low, term.weight * row.served[column]);
      bounds.high = std::max(bounds.high, term.weight * row.served[column]);
    }
    return bounds;
  }

  std::optional<size_t> FindMiss(std::span<const Bounds> sums) const {
    for (size_t column = 0; column < sums.size(); ++column) {
      const bool fits = actual_[column] >= Rounded(sums[column].low - tolerance_, type_) &&
                        actual_[column] <= Rounded(sums[column].high + tolerance_, type_);
      if (!fits) return column;
    }
    return std::nullopt;
  }

  bool Choose(std::span<const size_t> undecided, const std::vector<Bounds>& sums) {
    if (undecided.empty()) return true;
    const Term& term = terms_[undecided[0]];
    for (size_t choice = 0; choice < term.values.size() && ++tries_ <= kMaxTries; ++choice) {
      chosen_[undecided[0]] = choice;
      std::vector<Bounds> narrowed = sums;
      for (size_t column = 0; column < sums.size(); ++column) {
        const double value = term.weight * term.values[choice].served[column];
        const Bounds any = BoundsOf(term, column);
        narrowed[column].low += value - any.low;
        narrowed[column].high += value - any.high;
      }
      if (!FindMiss(narrowed) && Choose(undecided.subspan(1), narrowed)) return true;
    }
    return false;
  }

  double ErrorAgainstSource() const {
    std::vector<double> errors(actual_.begin(), actual_.end());
    double magnitude = 0;
    for (size_t i = 0; i < terms_.size(); ++i) {
      const std::vector<float>& row = terms_[i].values[chosen_[i]].source;
      for (size_t column = 0; column < row.size(); ++column)
        errors[column] -= terms_[i].weight * row[column];
      magnitude += terms_[i].absolute_weight * RangeOf(row).magnitude();
    }
    const auto [low, high] = std::ranges::minmax(errors);
    return magnitude == 0 ? 0 : std::max(-low, high) / magnitude;
  }

  const std::span<const Term> terms_;
  const std::span<const float> actual_;
  const OutputType type_;
  std::vector<size_t> undecided_;  // The terms that have several values.
  std::vector<size_t> chosen_;     // The value chosen for each term.
  std::vector<Bounds> bounds_;     // Each column's possible sums, before any choice.
  double tolerance_ = 0;
  size_t tries_ = 0;
};

}  // namespace

absl::StatusOr<double> CheckBag(std::span<const Term> terms, std::span<const float> actual,
                                OutputType type) {
  return SumSearch(terms, actual, type).Run();
}

}  // namespace hotrow::loadtest
