// Builds batches for a backend, and checks their answers against the float64 reference. Several
// threads may call a Scenario's const methods at once.

#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <future>
#include <memory>
#include <numeric>
#include <vector>

#include "base/enum_names.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"

namespace hotrow::test {

inline constexpr std::array kPrecisions = {Precision::kFp32, Precision::kFp16, Precision::kBf16,
                                           Precision::kFp8,  Precision::kInt8, Precision::kInt4,
                                           Precision::kInt2};

// The data that a work item points to.
struct Bags {
  std::vector<int64_t> rows;
  std::vector<uint32_t> lengths;
  std::vector<float> weights;
  std::vector<uint32_t> divisors;
};

inline std::vector<int64_t> RowsFrom(int64_t first, size_t count) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

// Whether a GPU's output is one of its reply buffers, or other memory. kEither takes turns.
enum class Destination : uint8_t { kEither, kReplyBuffer, kOther };

// A batch whose outputs are given by their offsets in a buffer that Start() allocates.
struct TestBatch {
  const TableSet* tables = nullptr;
  std::span<const WorkItem> items;
  std::span<const ColumnCopy> copies;
  size_t output_bytes = 0;
  bool may_run_inline = false;
  Destination destination = Destination::kEither;
};

using Output = std::shared_ptr<std::byte[]>;

struct TestResult : BatchResult {
  Output output;
};

inline Output OutputFor(Backend& backend, const TestBatch& batch) {
  thread_local bool turn = false;
  turn = !turn;
  Output output;
  if (backend.accelerator() != nullptr && (batch.destination == Destination::kReplyBuffer ||
                                           (batch.destination == Destination::kEither && turn))) {
    output = backend.accelerator()->BorrowReply(batch.output_bytes);
  }
  return output ? output : Output(std::make_unique<std::byte[]>(batch.output_bytes));
}

// The output starts as NaNs, so a value that was not written is noticed.
inline std::future<TestResult> Start(Backend& backend, const TestBatch& batch) {
  const Output output = OutputFor(backend, batch);
  std::fill_n(output.get(), batch.output_bytes, std::byte{0xFF});
  std::vector items(batch.items.begin(), batch.items.end());
  for (WorkItem& item : items) item.output.buffer = output.get();
  std::vector<ColumnCopy> copies;
  for (const ColumnCopy& copy : batch.copies) copies.push_back(copy.Within(output.get()));

  std::promise<TestResult> promise;
  std::future<TestResult> future = promise.get_future();
  const Batch placed{batch.tables, items, copies, batch.may_run_inline};
  backend.Run(placed, [items = std::move(items), copies = std::move(copies), output,
                       promise = std::move(promise)](BatchResult result) mutable {
    promise.set_value({std::move(result), output});
  });
  return future;
}

inline TestResult RunBatch(Backend& backend, const TestBatch& batch) {
  return Start(backend, batch).get();
}

// A TableSet::Pause for tables on which nothing is running.
inline absl::Status NoPause(absl::FunctionRef<absl::Status()> change) { return change(); }

// Adds up the cache's counts over all tables.
inline cache::Counts Total(const BatchResult& result) {
  cache::Counts total;
  for (const cache::Counts& counts : result.cache_counts) {
    total.hits += counts.hits;
    total.misses += counts.misses;
    total.fetched_rows += counts.fetched_rows;
    total.evictions += counts.evictions;
  }
  return total;
}

// Tables that are loaded on a backend, and a batch that a test builds item by item.
class Scenario {
 public:
  Scenario(Backend& backend, std::vector<TableSource> sources, const cache::Options& cache = {})
      : backend_(backend),
        sources_(std::move(sources)),
        set_(Must(backend.Load(sources_, cache, {}))) {
    for (const TableSource& source : sources_) decoded_.push_back(DecodedRows(source));
  }

  TestBatch batch() const { return {set_.get(), items_, {}, output_bytes_}; }
  TestBatch BatchOf(const WorkItem& item) const {
    return {set_.get(), {&item, 1}, {}, output_bytes_};
  }
  TableSet& tables() const { return *set_; }
  std::span<const WorkItem> items() const { return items_; }

  // Adds an item. Its output has `margin` unused columns on each side, so that tests can vary its
  // alignment.
  const WorkItem& Add(uint32_t table, Operation operation, OutputType type, Bags bags,
                      size_t margin = 0) {
    const Bags& kept = bags_.emplace_back(std::move(bags));
    const size_t stride = (sources_[table].format().dim + 2 * margin) * SizeOf(type);
    items_.push_back({table, operation, type, false, 0, kept.rows, kept.lengths, kept.weights,
                      kept.divisors, OutputColumns{output_bytes_ + margin * SizeOf(type), stride}});
    output_bytes_ += RoundUp(items_.back().output_rows() * stride, 16);
    return items_.back();
  }

  void AddRandom(uint32_t table, Random& random, size_t max_bags) {
    const bool gather = random.OneIn(5);
    Bags bags;
    for (size_t n = random.Between(1, max_bags); n > 0; --n) {
      const size_t longest = random.Pick<size_t>({0, 1, 3, 8, 20, 20, 70, 300});
      bags.lengths.push_back(static_cast<uint32_t>(random.Between(longest / 2, longest)));
    }
    bags.rows.resize(std::accumulate(bags.lengths.begin(), bags.lengths.end(), size_t{0}));
    for (int64_t& row : bags.rows) {
      row =
          random.OneIn(10) ? kPadding : static_cast<int64_t>(random.Below(sources_[table].rows()));
    }
    if (gather) {
      bags.lengths.clear();
      bags.rows.resize(std::min(bags.rows.size(), 3 * max_bags));
    } else {
      if (random.OneIn(2)) bags.divisors = bags.lengths;
      if (random.OneIn(2)) bags.weights.resize(bags.rows.size());
      for (float& weight : bags.weights) weight = 2 * random.Unit();
    }
    Add(table, gather ? Operation::kGather : Operation::kSum, random.Any<OutputType>(),
        std::move(bags), random.OneIn(2) ? 0 : random.Below(4));
  }

  Output Run(std::span<const WorkItem> items, std::span<const ColumnCopy> copies = {},
             size_t extra_bytes = 0, bool may_run_inline = false) const {
    TestResult result = RunBatch(
        backend_, {set_.get(), items, copies, output_bytes_ + extra_bytes, may_run_inline});
    for (const absl::Status& status : result.statuses) Must(status);
    return std::move(result.output);
  }

  void ExpectRightAnswers() const { ExpectRightAnswers(Run(items_)); }

  void ExpectRightAnswers(const Output& output) const {
    for (const WorkItem& item : items_) ASSERT_NO_FATAL_FAILURE(ExpectRightAnswer(output, item));
  }

  void ExpectRightAnswer(const Output& output, const WorkItem& item) const {
    const RowFormat format = sources_[item.table].format();
    ASSERT_TRUE(Matches(output.get(), item, decoded_[item.table]))
        << Name(format.precision) << " x " << format.dim << " to " << Name(item.output_type);
  }

  // Gathers rows in a batch of their own, checks them, and returns what the cache did.
  cache::Counts Gather(std::vector<int64_t> rows, uint32_t table = 0) const {
    const size_t stride = sources_[table].format().dim * sizeof(float);
    const WorkItem item{
        .table = table, .operation = Operation::kGather, .rows = rows, .output = {0, stride}};
    const TestResult result =
        RunBatch(backend_, {set_.get(), {&item, 1}, {}, rows.size() * stride, true});
    for (const absl::Status& status : result.statuses) Must(status);
    ExpectRightAnswer(result.output, item);
    return Total(result);
  }

  // The bytes that an item wrote.
  std::string Extract(const Output& output, const WorkItem& item) const {
    std::string bytes;
    for (size_t row = 0; row < item.output_rows(); ++row) {
      bytes.append(reinterpret_cast<const char*>(output.get()) + item.output.offset +
                       row * item.output.stride,
                   sources_[item.table].format().dim * SizeOf(item.output_type));
    }
    return bytes;
  }

  size_t output_bytes() const { return output_bytes_; }

 private:
  Backend& backend_;
  std::vector<TableSource> sources_;
  std::unique_ptr<TableSet> set_;
  std::vector<std::vector<Row>> decoded_;
  std::deque<Bags> bags_;
  std::vector<WorkItem> items_;
  size_t output_bytes_ = 0;
};

inline std::vector<TableSource> AtEveryPrecision(const TestTensor& tensor) {
  std::vector<TableSource> sources;
  sources.reserve(kPrecisions.size());
  for (const Precision precision : kPrecisions) sources.push_back(SourceOf(tensor, precision));
  return sources;
}

// Returns a scenario with random tables and items.
inline Scenario MixedScenario(Backend& backend, Random& random) {
  std::vector<TableSource> sources;
  for (size_t t = random.Between(1, 5); t > 0; --t) {
    const size_t dim = random.OneIn(2) ? random.Between(1, 140) : size_t{4} << random.Below(7);
    const TestTensor tensor = RandomMatrix("t", random.Between(1, 50), dim, random);
    sources.push_back(SourceOf(tensor, random.Any<Precision>()));
  }
  const size_t tables = sources.size();
  Scenario scenario(backend, std::move(sources));
  for (size_t i = random.Between(1, 8); i > 0; --i) {
    scenario.AddRandom(static_cast<uint32_t>(random.Below(tables)), random, 12);
  }
  return scenario;
}

}  // namespace hotrow::test
