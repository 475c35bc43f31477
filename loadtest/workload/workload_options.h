// What a load test's requests hold.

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
  kDrift,       // Zipf, with a hot set that keeps moving.
  kCandidates,  // One bag for each of the user's features, and an id per sample for the others.
  kDlrm,        // The bags of MLPerf's DLRM-v2.
  kTrace,
};
constexpr auto NamesOf(WorkloadKind) {
  return std::array{"zipf", "uniform", "drift", "candidates", "dlrm", "trace"};
}

// A column is a header's text, or a number from 1.
struct TraceOptions {
  std::string file;
  std::vector<std::string> columns;  // FEATURE=COLUMN. Empty: by the header, or else in order.
  std::string time_column;           // To sort by. Empty: the file's order.
  bool wrap_ids = false;             // Takes ids modulo the table's rows.
};

struct WorkloadOptions {
  WorkloadKind kind = WorkloadKind::kZipf;
  std::vector<std::string> features;       // Empty: all.
  std::vector<std::string> user_features;  // For kCandidates. Empty: the first half.
  uint32_t samples = 16;                   // Per request.
  uint32_t bag = 20;
  double skew = 1.05;             // Zipf's exponent.
  uint64_t drift_interval = 100;  // Ids of a feature between one new hot row and the next.
  bool weighted = false;
  OutputType output_type = OutputType::kFloat32;
  uint64_t model_version = 0;
  uint64_t seed = 1;
  TraceOptions trace;
};

}  // namespace hotrow::loadtest
