// What a batch costs on a GPU, as counted by the emulator.

#include <future>

#include "backends/gpu/staging/staging.h"
#include "tests/backends/emulated_backend.h"

namespace hotrow::test {
namespace {

class GpuBackend : public EmulatedBackend {};

TEST_P(GpuBackend, ABatchIsOneUploadAndTwoLaunchesAtMostWhateverItsTables) {
  for (const uint32_t tables : {1, 7, 100}) {
    std::vector<TableSource> sources;
    for (uint32_t t = 0; t < tables; ++t) {
      sources.push_back(SourceOf(RandomMatrix("t", 10, 1 + 3 * t, random_), kPrecisions[t % 7]));
    }
    Scenario scenario(Open(), std::move(sources));
    scenario.Add(0, Operation::kSum, OutputType::kFloat32, {std::vector<int64_t>(500), {500}});
    for (uint32_t t = 0; t < tables; ++t) scenario.AddRandom(t, random_, 3);
    EXPECT_EQ(CountsOf(scenario).calls, 4);  // It uploads, launches, records and waits.

    const ColumnCopy copy{scenario.items()[0].output, {scenario.output_bytes(), 4}, 1, 4};
    RunBatch(*backend_, {&scenario.tables(),
                         scenario.items(),
                         {&copy, 1},
                         scenario.output_bytes() + 16,
                         false,
                         Destination::kReplyBuffer});
    const Counts counts = gpu_->TakeCounts();
    EXPECT_EQ(counts.launches, 2);
    EXPECT_EQ(counts.calls, 5);
  }
}

TEST_P(GpuBackend, ASmallBatchThatIsAloneEndsOnItsCallersThreadWithNoSleep) {
  const Scenario scenario = OneLookup(Open({}, {.work_per_poll = std::chrono::minutes(1)}));
  TestBatch batch = scenario.batch();
  batch.may_run_inline = true;
  gpu_->TakeCounts();
  std::future<TestResult> result = Start(batch);
  ASSERT_TRUE(HasEnded(result));
  scenario.ExpectRightAnswers(result.get().output);
  EXPECT_EQ(gpu_->TakeCounts().syncs, 0);
}

TEST_P(GpuBackend, PollingGivesWayToSleepAndOnlyALoneBatchPolls) {
  const Scenario scenario = OneLookup(Open());
  TestBatch batch = scenario.batch();
  batch.may_run_inline = true;
  gpu_->SetPaused(true);
  std::future<TestResult> first = Start(batch);
  gpu_->AwaitStandstill();
  gpu_->TakeCounts();
  std::future<TestResult> second = Start(batch);
  gpu_->SetPaused(false);
  scenario.ExpectRightAnswers(first.get().output);
  scenario.ExpectRightAnswers(second.get().output);
  EXPECT_EQ(gpu_->TakeCounts().calls, 4);
}

TEST_P(GpuBackend, AtLeastThreeQuartersOfTheLanesLoadForInt4) {
  for (const size_t dim : {64, 128}) {
    for (const auto& [shortest, longest] :
         {std::pair<size_t, size_t>(1, 1), {20, 20}, {100, 100}, {0, 40}, {129, 300}}) {
      Scenario scenario(Open(), {SourceOf(RandomMatrix("t", 10, dim, random_), Precision::kInt4)});
      const size_t rows =
          scenario.Add(0, Operation::kSum, OutputType::kFloat16, BagsOf(shortest, longest))
              .rows.size();
      const emulator::KernelCounts counts = CountsOf(scenario).kernels;
      const double share = double(counts.row_loads) / double(counts.row_load_slots);
      fmt::print("dim {}, bags of {} to {}: {:.1f}% of lanes\n", dim, shortest, longest,
                 100 * share);
      // Each byte of codes is loaded once.
      EXPECT_EQ(counts.row_loads * (longest == 1 ? 8 : 16), rows * dim);
      EXPECT_GE(share, 0.75);
    }
  }
}

TEST_P(GpuBackend, AWarpsStoresFillWholeSectorsOfTheBus) {
  for (const uint32_t length : {1, 2, 30}) {
    for (const OutputType type : {OutputType::kFloat32, OutputType::kFloat16}) {
      Scenario scenario(Open(), AtEveryPrecision(RandomMatrix("t", 10, 128, random_)));
      for (uint32_t table = 0; table < kPrecisions.size(); ++table) {
        scenario.Add(table, Operation::kSum, type,
                     {std::vector<int64_t>(size_t{20} * length), std::vector(20, length)});
      }
      const emulator::KernelCounts counts = CountsOf(scenario, Destination::kReplyBuffer).kernels;
      EXPECT_EQ(counts.host_bytes_written, scenario.output_bytes());
      EXPECT_EQ(counts.host_sectors_written * 32, scenario.output_bytes());
    }
  }
}

TEST_P(GpuBackend, ABatchBeyondTheDefaultLimitsGrowsItsBuffersOnce) {
  Scenario scenario(Open({.batch_buffer_size = 256}), AtEveryPrecision(CountingMatrix("t")));
  scenario.Add(0, Operation::kSum, OutputType::kFloat32, BagsOf(0, 5));
  EXPECT_EQ(CountsOf(scenario, Destination::kOther).allocations, 2);  // On the host and the GPU.
  for (int i = 0; i < 5; ++i) EXPECT_EQ(CountsOf(scenario).allocations, 0);
}

TEST_P(GpuBackend, BuffersOfExactlyTheStagedSizeAreEnough) {
  Backend& backend = Open({.batch_buffer_size = 0, .reply_buffers_size = 0});
  for (int i = 0; i < 40; ++i) MixedScenario(backend, random_).ExpectRightAnswers();
}

TEST_P(GpuBackend, OnlyTheColumnsThatABatchWritesCrossTheBusAndChange) {
  Scenario scenario(Open(), {SourceOf(CountingMatrix("t", 10, 4), {})});
  const std::vector<int64_t> rows = {1, 2};
  std::vector<WorkItem> items;
  for (const size_t first_column : {8, 0, 12}) {
    items.push_back(
        {.operation = Operation::kGather, .rows = rows, .output = {4 * first_column, 80}});
  }
  for (const Destination destination : {Destination::kReplyBuffer, Destination::kOther}) {
    gpu_->TakeCounts();
    const Output output =
        RunBatch(*backend_, {&scenario.tables(), items, {}, 160, false, destination}).output;
    EXPECT_EQ(gpu_->TakeCounts().kernels.host_bytes_written, 3 * 2 * 16);
    for (const WorkItem& item : items) scenario.ExpectRightAnswer(output, item);
    for (const size_t untouched : {16, 28, 64, 76, 96, 156})
      EXPECT_EQ(LoadUnaligned<uint32_t>(output.get() + untouched), UINT32_MAX);
  }
}

TEST_P(GpuBackend, BatchesInFlightOverlapAndAreRightInAnyOrderOfTheStreams) {
  size_t overlapped = 0;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Backend& backend = Open({}, {.seed = seed});
    const std::array scenarios = {MixedScenario(backend, random_), MixedScenario(backend, random_),
                                  MixedScenario(backend, random_)};
    gpu_->TakeCounts();
    gpu_->SetPaused(true);
    std::array results = {Start(scenarios[0]), Start(scenarios[1]), Start(scenarios[2])};
    gpu_->SetPaused(false);
    for (size_t i = 0; i < results.size(); ++i) {
      scenarios[i].ExpectRightAnswers(results[i].get().output);
    }
    overlapped += gpu_->TakeCounts().overlapped_launches;
  }
  EXPECT_GT(overlapped, 10);
}

// The lengths are just past where a bag needs twice the teams, which wastes the most.
TEST(GpuStaging, NeverTakesMoreThanItPlanned) {
  const std::vector<int64_t> rows(1 << 15);
  const std::vector<float> weights(rows.size());
  std::vector<std::byte> buffer(64 * kMiB);
  gpu::Staging staging;
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    Random random(seed);
    const auto dim = static_cast<uint32_t>(random.Between(1, random.OneIn(2) ? kMaxDim : 600));
    const TableView table{{random.Any<Precision>(), dim}};
    std::vector<uint32_t> lengths;
    size_t total = 0;
    for (size_t kinds = random.Between(1, 9); kinds > 0; --kinds) {
      const size_t length =
          random.OneIn(4) ? random.Below(2) : (size_t{gpu::kRowsPerTeam} << random.Below(8)) + 1;
      const size_t count = std::min(random.Below(size_t{2} << random.Below(9)),
                                    (rows.size() - total) / (length + 1));
      lengths.insert(lengths.end(), count, static_cast<uint32_t>(length));
      total += count * length;
    }
    const WorkItem item{.output_on_device = true,
                        .rows = std::span(rows).first(total),
                        .lengths = lengths,
                        .weights = std::span(weights).first(random.OneIn(2) ? total : 0)};
    staging.Plan({.tables = {&table, 1}, .items = {&item, 1}});
    ASSERT_LE(staging.Write({.host = buffer.data()}, 0).upload_bytes, staging.host_bytes()) << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuBackend, testing::Values(32, 64), testing::PrintToStringParamName());

}  // namespace
}  // namespace hotrow::test
