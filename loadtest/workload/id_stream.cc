#include "loadtest/workload/id_stream.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/numeric/int128.h"

namespace hotrow::loadtest {

namespace {

// A rank is drawn in two steps, which is several times faster than inverting Zipf's law: a bucket
// by its weight, then any rank in it. Buckets are so narrow that the weights of their first and
// last ranks differ by about 1%.
std::vector<uint64_t> BucketEdges(uint64_t rows) {
  std::vector<uint64_t> edges = {0};
  while (edges.back() < rows) {
    edges.push_back(std::min(rows, edges.back() + edges.back() / 128 + 1));
  }
  return edges;
}

absl::discrete_distribution<int> BucketsBy(std::span<const uint64_t> edges, double exponent) {
  std::vector<double> weights;
  for (size_t i = 1; i < edges.size(); ++i) {
    const double middle = static_cast<double>(edges[i - 1] + 1 + edges[i]) / 2;
    weights.push_back(static_cast<double>(edges[i] - edges[i - 1]) * std::pow(middle, -exponent));
  }
  return absl::discrete_distribution<int>(weights.begin(), weights.end());
}

uint64_t Below(uint64_t limit, uint64_t random) {
  return absl::Uint128High64(absl::uint128(random) * limit);
}

}  // namespace

IdStream::IdStream(uint64_t rows, const IdOptions& options, uint64_t seed)
    : rows_(rows),
      options_(options),
      random_(seed),
      edges_(BucketEdges(rows)),
      buckets_(BucketsBy(edges_, options.exponent)) {}

int64_t IdStream::Next() {
  if (options_.popularity == Popularity::kUniform)
    return static_cast<int64_t>(Below(rows_, random_()));
  uint64_t rank = Rank();
  if (options_.popularity == Popularity::kDrift) {
    rank = (rank + rows_ - drawn_++ / options_.drift_interval % rows_) % rows_;
  }
  return static_cast<int64_t>(Scatter(rank));
}

uint64_t IdStream::Rank() {
  const int bucket = buckets_(random_);
  return edges_[bucket] + Below(edges_[bucket + 1] - edges_[bucket], random_());
}

// Each step permutes the numbers below a power of two. Repeating them until the result is a row
// permutes the rows.
uint64_t IdStream::Scatter(uint64_t rank) const {
  const uint64_t mask = std::bit_ceil(rows_) - 1;
  const int shift = std::popcount(mask) / 2 + 1;
  do {
    for (int round = 0; round < 3; ++round) {
      rank = (rank * 0x9E3779B97F4A7C15 + 1) & mask;
      rank ^= rank >> shift;
    }
  } while (rank >= rows_);
  return rank;
}

}  // namespace hotrow::loadtest
