// Generates an endless, seeded stream of random row numbers, with a chosen distribution of
// popularity. An IdStream is not thread-safe, so each thread needs its own.

#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "absl/random/discrete_distribution.h"

namespace hotrow::loadtest {

enum class Popularity : uint8_t {
  kUniform,
  kZipf,   // The row of rank k has weight 1 / k^exponent. The hot rows are scattered.
  kDrift,  // Like kZipf, but new rows keep taking the top rank and pushing the others down.
};
constexpr auto NamesOf(Popularity) { return std::array{"uniform", "zipf", "drift"}; }

struct IdOptions {
  Popularity popularity = Popularity::kZipf;
  double exponent = 1.05;         // Zipf's exponent, which is 0 or more.
  uint64_t drift_interval = 100;  // For kDrift, the ids drawn between one new top row and the next.
};

// Streams with different seeds agree on which rows are hot.
class IdStream {
 public:
  IdStream(uint64_t rows, const IdOptions& options, uint64_t seed);

  int64_t Next();

  // For kDrift, sets the popularity ranking to what it is after `drawn` ids.
  void Seek(uint64_t drawn) { drawn_ = drawn; }

  void Fill(std::span<int64_t> ids) {
    for (int64_t& id : ids) id = Next();
  }

 private:
  uint64_t Rank();

  // Maps a popularity rank to a row, by a fixed permutation.
  uint64_t Scatter(uint64_t rank) const;

  uint64_t rows_;
  IdOptions options_;
  std::mt19937_64 random_;
  std::vector<uint64_t> edges_;  // The first rank of each bucket, and then `rows_`.
  absl::discrete_distribution<int> buckets_;
  uint64_t drawn_ = 0;
};

}  // namespace hotrow::loadtest
