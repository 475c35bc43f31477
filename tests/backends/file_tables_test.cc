// Tables that a CPU serves from their file, and what happens when that fails.

#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/cpu_tables.h"
#include "cache/cpu/batch_pin.h"
#include "tests/backends/scenario.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class FileTables : public testing::Test {
 protected:
  static constexpr size_t kRows = 64;
  static constexpr size_t kDim = 1024;  // A row is a page.

  Scenario Open(Placement placement, const cache::Options& cache = {{.share = 0.25}},
                const CpuBackendOptions& options = {.threads = 3}) {
    backend_ = NewCpuBackend(options);
    const TableSource table = SourceOf(CountingMatrix("t", kRows, kDim), {}, placement);
    Scenario scenario(*backend_, Packed({&table, 1}, path_), cache);
    whole_ = Must(ReadFile(path_, kMiB));
    return scenario;
  }

  void KeepRows(size_t rows, size_t more_bytes = 0) const {
    std::filesystem::resize_file(path_, whole_.size() - (kRows - rows) * kDim * 4 + more_bytes);
  }
  void Restore() const { dir_.Write("packed", whole_); }

  void ExpectOnlyLostRowsToFail(Scenario scenario, size_t more_bytes) const {
    scenario.Add(0, Operation::kSum, OutputType::kFloat32, {{2, 40}, {2}});
    scenario.Add(0, Operation::kSum, OutputType::kFloat32, {{1, 2}, {2}});
    KeepRows(40, more_bytes);
    const TestResult result = RunBatch(*backend_, scenario.batch());
    EXPECT_THAT(result.statuses,
                ElementsAre(IsError(Code::kUnavailable, "table 't'", path_.native(), "truncated"),
                            absl::OkStatus()));
    Restore();
    EXPECT_THAT(RunBatch(*backend_, scenario.batch()).statuses, IsEmpty());
  }

  TempDir dir_;
  const std::filesystem::path path_ = dir_.path() / "packed";
  std::string whole_;
  std::unique_ptr<Backend> backend_;
};

TEST_F(FileTables, AShortReadFailsItsItem) {
  for (const cache::Reader reader : {cache::Reader::kAuto, cache::Reader::kPread}) {
    for (const double share : {0.25, 1.0}) {
      ExpectOnlyLostRowsToFail(
          Open(Placement::kCached, {.size = {.share = share}, .reader = reader}), 100);
    }
  }
}

TEST_F(FileTables, AShortReadThroughAMappingFailsItsItem) {
  for (const size_t task_cost : {size_t{1}, kMiB}) {
    for (const size_t more_bytes : {0, 100}) {  // A fault, and then zeros with none.
      ExpectOnlyLostRowsToFail(Open(Placement::kMapped, {}, {.threads = 3, .task_cost = task_cost}),
                               more_bytes);
    }
  }
}

TEST_F(FileTables, AnOverwrittenRowIsNeverServedEvenIfTheSizeAndTimeAreKept) {
  for (const auto& [placement, spill_size] :
       {std::pair(Placement::kMapped, kMiB), {Placement::kCached, kMiB}, {Placement::kCached, 0}}) {
    Scenario scenario = Open(placement, {{.share = 0.25}}, {.spill_size = spill_size});
    scenario.Add(0, Operation::kSum, OutputType::kFloat32, {RowsFrom(0, kRows), {kRows}});
    scenario.Add(0, Operation::kSum, OutputType::kFloat32, {{1, 2}, {2}});
    const auto time = last_write_time(path_);
    WaitForNewFileTime();
    dir_.Write("packed", whole_.substr(0, whole_.size() - 4) + std::string(4, '\0'));
    last_write_time(path_, time);
    EXPECT_THAT(RunBatch(*backend_, scenario.batch()).statuses,
                ElementsAre(IsError(Code::kUnavailable, "changed while in use"), absl::OkStatus()));
    Restore();
    scenario.Gather(RowsFrom(0, kRows));  // So the cache has kept no wrong row either.
  }
}

TEST_F(FileTables, TouchingTheFileChangesNothing) {
  for (const Placement placement : {Placement::kMapped, Placement::kCached}) {
    const Scenario scenario = Open(placement);
    last_write_time(path_, last_write_time(path_) + std::chrono::seconds(1));
    scenario.Gather(RowsFrom(0, kRows));
  }
}

TEST_F(FileTables, AResidentOneOutlivesItsFile) {
  const Scenario scenario = Open(Placement::kResident);
  KeepRows(0);
  scenario.Gather({60, 61});
}

TEST_F(FileTables, TheFileMayBeReplacedByRename) {
  const Scenario scenario = Open(Placement::kCached);
  std::filesystem::rename(dir_.Write("other", "other"), path_);
  EXPECT_EQ(scenario.Gather({60}).misses, 1);
}

TEST_F(FileTables, MissesPastTheSpillLimitAreReadThroughTheMapping) {
  const Scenario scenario =
      Open(Placement::kCached, {{.share = 0.25}}, {.spill_size = 3 * kDim * 4});
  EXPECT_EQ(scenario.Gather(RowsFrom(0, kRows)).fetched_rows, kRows);
  KeepRows(kRows - 1);
  EXPECT_THAT([&] { scenario.Gather(RowsFrom(0, kRows)); },
              testing::ThrowsMessage<std::exception>(testing::HasSubstr("truncated")));
}

TEST_F(FileTables, ARunningBatchKeepsItsRows) {
  const Scenario scenario = Open(Placement::kCached);
  const std::vector<int64_t> rows = RowsFrom(0, 16);
  const WorkItem item{.operation = Operation::kGather, .rows = rows};
  std::optional<cache::BatchPin> early(
      std::in_place, *static_cast<const cpu::CpuTables&>(scenario.tables()).cache(),
      std::span(&item, 1));
  EXPECT_THAT(early->Fetch(), IsEmpty());
  scenario.Gather(rows);  // A later batch that shares them does not unpin them by ending.
  EXPECT_EQ(scenario.Gather(RowsFrom(16, 16)).evictions, 0);
  for (const int64_t row : rows) {
    EXPECT_EQ(*std::bit_cast<const float*>(early->items()[0].rows[row]), row + 1);
  }
  early.reset();
  EXPECT_EQ(scenario.Gather(RowsFrom(16, 16)).evictions, 16);
}

TEST_F(FileTables, ACacheThatOnlyHitsStillLearnsWhichRowsAreUsed) {
  for (const cache::Policy policy : {cache::Policy::kLru, cache::Policy::kTinyLfu}) {
    const Scenario scenario = Open(Placement::kCached, {{.share = 0.25}, policy});
    scenario.Gather(RowsFrom(0, 16));
    for (int i = 0; i < 100; ++i) scenario.Gather({15});
    for (int i = 0; i < 300; ++i) scenario.Gather({0, 1});
    uint32_t evictions = 0;
    for (int i = 0; i < 2; ++i) evictions += scenario.Gather(RowsFrom(20, 13)).evictions;
    EXPECT_EQ(evictions, 13);
    EXPECT_EQ(scenario.Gather({0, 1, 15}).hits, 3);
  }
}

TEST_F(FileTables, BatchesThatWaitForAFailingReadFailToo) {
  Scenario scenario = Open(Placement::kCached, {{.share = 1}});
  scenario.Add(0, Operation::kSum, OutputType::kFloat32, {RowsFrom(0, kRows), {kRows}});
  KeepRows(kRows - 1);
  std::vector<std::jthread> threads;
  for (int t = 0; t < 3; ++t) {
    threads.emplace_back([&] {
      for (int i = 0; i < 300; ++i) {
        ASSERT_THAT(RunBatch(*backend_, scenario.batch()).statuses,
                    ElementsAre(IsError(Code::kUnavailable)));
      }
    });
  }
}

TEST_F(FileTables, AFloatTableNeedsNoPackingAtAnyWidthOrAlignment) {
  const auto backend = NewCpuBackend({});
  Random random(1);
  for (const size_t dim : {1, 3, 5, 33}) {
    const TestTensor odd{{"a", "U8", {dim}}, std::string(dim, 'x')};
    const auto file = dir_.Write("raw", Safetensors({odd, RandomMatrix("t", 40, dim, random)}));
    const StoredTensor tensor = Must(ReadSafetensors(file)).tensors.at(1);
    for (const Placement placement : {Placement::kMapped, Placement::kCached}) {
      Scenario(*backend, {Must(TableSource::Create({"t", tensor, {.placement = placement}}, {}))})
          .Gather(RowsFrom(0, 40));
    }
  }
}

TEST_F(FileTables, OneThatNeedsConvertingIsRefused) {
  const std::vector table = {SourceOf(CountingMatrix("t"), Precision::kInt8, Placement::kMapped)};
  EXPECT_THAT(NewCpuBackend({})->Load(table, {}, {}).status(),
              IsError(Code::kFailedPrecondition, "'t'", "packed"));
}

}  // namespace
}  // namespace hotrow::test
