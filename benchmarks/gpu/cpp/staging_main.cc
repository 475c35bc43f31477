// Times the host's work of staging 200 samples of DLRM-v2 for a GPU, as one request and as 200, in
// turns. It needs no GPU.

#include <algorithm>
#include <array>
#include <bit>
#include <random>
#include <vector>

#include "backends/gpu/staging/staging.h"
#include "base/clock.h"
#include "base/units.h"
#include "benchmarks/cpp/quantile.h"
#include "fmt/format.h"
#include "loadtest/workload/dlrm.h"

namespace hotrow {
namespace {

using loadtest::kDlrmDim;
using loadtest::kDlrmTables;

constexpr size_t kSamples = 200;
constexpr size_t kOutputStride = kDlrmTables.size() * kDlrmDim * sizeof(float);

// Requests that each own their ids, and their items in table order, as the batcher lists them.
class Requests {
 public:
  Requests(size_t count, std::byte* replies) : ids_(count), lengths_(count) {
    const size_t samples = kSamples / count;
    std::mt19937_64 random(1);
    for (size_t request = 0; request < count; ++request) {
      for (const auto& [rows, bag] : kDlrmTables) {
        lengths_[request].insert(lengths_[request].end(), samples, bag);
        for (size_t i = 0; i < samples * bag; ++i)
          ids_[request].push_back(static_cast<int64_t>(random() % rows));
      }
    }
    size_t first_id = 0;
    for (uint32_t table = 0; table < kDlrmTables.size(); ++table) {
      const size_t ids = samples * kDlrmTables[table].bag;
      for (size_t request = 0; request < count; ++request) {
        items_.push_back({.table = table,
                          .rows = std::span(ids_[request]).subspan(first_id, ids),
                          .lengths = std::span(lengths_[request]).subspan(table * samples, samples),
                          .output = {size_t{table} * kDlrmDim * sizeof(float), kOutputStride,
                                     replies + request * samples * kOutputStride}});
      }
      first_id += ids;
    }
  }

  std::span<const WorkItem> items() const { return items_; }

 private:
  std::vector<std::vector<int64_t>> ids_;
  std::vector<std::vector<uint32_t>> lengths_;
  std::vector<WorkItem> items_;
};

gpu::Memory AsPinned(std::vector<std::byte>& bytes) {
  return {.host = bytes.data(),
          .device = std::bit_cast<uintptr_t>(bytes.data()),
          .bytes = bytes.size()};
}

std::string Quartiles(const std::vector<double>& values) {
  return fmt::format("{:.2f} ({:.2f}-{:.2f})", Quantile(values, 0.5), Quantile(values, 0.25),
                     Quantile(values, 0.75));
}

void TimeStaging() {
  constexpr int kTurns = 101;
  constexpr int kBatchesInTurn = 20;
  const RowFormat format{Precision::kInt8, kDlrmDim};
  const std::vector tables(kDlrmTables.size(), TableView{format, 0, format.stride()});
  std::vector<std::byte> replies(kSamples * kOutputStride);
  std::vector<std::byte> buffer;
  gpu::Staging staging(AsPinned(replies));
  const auto microseconds = [&](const Requests& requests) {
    const TimePoint start = SystemClock().Now();
    for (int i = 0; i < kBatchesInTurn; ++i) {
      staging.Plan({.tables = tables, .items = requests.items()});
      buffer.resize(std::max(buffer.size(), staging.host_bytes()));
      staging.Write(AsPinned(buffer), 0);
    }
    return 1e6 * Seconds(SystemClock().Now() - start) / kBatchesInTurn;
  };

  const Requests one(1, replies.data());
  const Requests many(kSamples, replies.data());
  std::array<std::vector<double>, 3> columns;
  for (int turn = 0; turn < kTurns; ++turn) {
    columns[0].push_back(microseconds(one));
    columns[1].push_back(microseconds(many));
    columns[2].push_back(columns[1].back() / columns[0].back());
  }
  fmt::print(
      "| 1 request of 200 samples, us | 200 of 1, us | Ratio (at most 4) |\n|---|---|---|\n");
  fmt::print("| {} | {} | {} |\n", Quartiles(columns[0]), Quartiles(columns[1]),
             Quartiles(columns[2]));
}

}  // namespace
}  // namespace hotrow

int main() { hotrow::TimeStaging(); }
