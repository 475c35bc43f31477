#include "loadtest/verify/bag_check.h"

#include "tests/support/matchers.h"
#include "tests/support/random.h"

namespace hotrow::test {
namespace {

using loadtest::Term;

// Rows that each have a value from before a delta and one from after it, and one of their sums.
std::pair<std::vector<Term>, std::vector<float>> DuringADelta(size_t rows, size_t dim) {
  Random random(1);
  std::vector<Term> terms(rows, {1, 1, std::vector<loadtest::ReferenceRow>(2)});
  std::vector<float> sum(dim);
  for (Term& term : terms) {
    for (loadtest::ReferenceRow& row : term.values) {
      while (row.served.size() < dim) row.served.push_back(random.Unit());
      row.source = row.served;
    }
    std::ranges::transform(sum, term.values[random.Below(2)].served, sum.begin(), std::plus());
  }
  return {terms, sum};
}

TEST(BagCheck, EachRowMayBeOldOrNewButNotTorn) {
  auto [terms, sum] = DuringADelta(20, 32);
  EXPECT_LT(Must(CheckBag(terms, sum, OutputType::kFloat32)), 1e-6);
  std::swap(terms[3].values[0].served[5], terms[3].values[1].served[5]);
  EXPECT_THAT(CheckBag(terms, sum, OutputType::kFloat32).status(),
              IsError(Code::kDataLoss, "whole rows"));
}

TEST(BagCheck, ASumThatCannotBeSettledDoesNotPass) {
  const auto [terms, sum] = DuringADelta(60, 4);
  EXPECT_THAT(CheckBag(terms, sum, OutputType::kFloat32).status(),
              IsError(Code::kNotFound, "too many"));
}

TEST(BagCheck, TheErrorIsAgainstTheSourcesValues) {
  const std::vector<Term> terms = {{2, 2, {{.served = {0, 3}, .source = {1, 4}}}}};
  EXPECT_EQ(Must(CheckBag(terms, std::vector{0.0F, 6.0F}, OutputType::kFloat32)), 0.25);
}

}  // namespace
}  // namespace hotrow::test
