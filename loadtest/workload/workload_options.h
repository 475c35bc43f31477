// Options for the contents of a load test's requests. These are plain values with no locking.

#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "kernels/work_item.h"

namespace hotrow::loadtest {

enum class WorkloadKind : uint8_t {
  kZipf,
  kUniform,
  kDrift,  // Zipf, with a hot set that keeps moving.
  // Ranking: one bag for each user feature, and one id per sample for the other features.
  kCandidates,
  kDlrm,  // The bag lengths of MLPerf's DLRM-v2.
  kTrace,
};
constexpr auto NamesOf(WorkloadKind) {
  return std::array{"zipf", "uniform", "drift", "candidates", "dlrm", "trace"};
}

// How to read a trace. A column is named by its heading, or by its number counting from 1. A list
// of columns may also have ranges, such as 15-40.
struct TraceOptions {
  std::string file;
  // FEATURE=COLUMN pairs, or a list with a column for each feature. If empty, columns are matched
  // by their headings, or else in order.
  std::vector<std::string> columns;
  std::vector<std::string> hex_columns;  // A list of the columns whose ids are hex.
  std::string time_column;         // The column to sort by. If empty, the file's order is kept.
  bool has_feature_order = false;  // Whether the user has put the features in order.
  bool wrap_ids = false;           // Whether to take ids modulo the table's rows.
};

struct WorkloadOptions {
  WorkloadKind kind = WorkloadKind::kZipf;
  std::vector<std::string> features;       // If empty, all of the model's features.
  std::vector<std::string> user_features;  // For kCandidates. If empty, the first half.
  uint32_t samples = 16;                   // Per request.
  uint32_t bag = 20;                       // Ids per bag.
  double skew = 1.05;                      // Zipf's exponent.
  // For kDrift, a feature's ids between one new hot row and the next.
  uint64_t drift_interval = 100;
  bool weighted = false;
  OutputType output_type = OutputType::kFloat32;
  uint64_t model_version = 0;
  uint64_t seed = 1;
  TraceOptions trace;

  // Whether the requests are scores. The model then decides their features and output types.
  bool score = false;
  // NAME=SIZE,... for a dense input. A size is a number, "samples", or FEATURE.ids.
  std::vector<std::string> dense_shapes;
};

}  // namespace hotrow::loadtest
