// What the GPU backend costs and how it fails, as counted and caused by the emulator.

#include "backends/gpu/gpu_backend.h"

#include <future>

#include "backends/gpu/pipeline.h"
#include "tests/backends/scenario.h"
#include "tests/emulator/emulated_gpu.h"
#include "tests/support/fake_clock.h"

namespace hotrow::test {
namespace {

using emulator::Counts;
using gpu::MemoryKind;

class GpuBackend : public testing::TestWithParam<uint32_t> {
 protected:
  Backend& Open(GpuBackendOptions options = {}, size_t memory = 256 * kMiB, uint64_t seed = 1) {
    backend_.reset();
    gpu_ = std::make_shared<emulator::EmulatedGpu>(emulator::GpuOptions{GetParam(), seed, memory});
    options.platform = "gpu";
    backend_ = Must(NewGpuBackend(gpu_, options));
    return *backend_;
  }

  Counts CountsOf(const Scenario& scenario) {
    gpu_->TakeCounts();
    scenario.ExpectRightAnswers();
    return gpu_->TakeCounts();
  }

  std::future<TestResult> Start(const Scenario& scenario) { return Start(scenario.batch()); }

  std::future<TestResult> Start(const TestBatch& batch) { return test::Start(*backend_, batch); }

  // 512 bags, whose lengths are drawn from `shortest` to `longest`.
  Bags BagsOf(size_t shortest, size_t longest) {
    Bags bags;
    while (bags.lengths.size() < 512) {
      bags.lengths.push_back(static_cast<uint32_t>(random_.Between(shortest, longest)));
      for (size_t i = 0; i < bags.lengths.back(); ++i) {
        bags.rows.push_back(static_cast<int64_t>(random_.Below(10)));
      }
    }
    return bags;
  }

  Random random_{1};
  FakeClock clock_;
  std::shared_ptr<emulator::EmulatedGpu> gpu_;
  std::unique_ptr<Backend> backend_;
};

TEST_P(GpuBackend, ABatchIsOneUploadTwoLaunchesAndOneDownloadAtMostWhateverItsTables) {
  for (const uint32_t tables : {1, 7, 100}) {
    std::vector<TableSource> sources;
    for (uint32_t t = 0; t < tables; ++t) {
      sources.push_back(SourceOf(RandomMatrix("t", 10, 1 + 3 * t, random_), kPrecisions[t % 7]));
    }
    Scenario scenario(Open(), std::move(sources));
    scenario.Add(0, Operation::kSum, OutputType::kFloat32, {std::vector<int64_t>(500), {500}});
    for (uint32_t t = 0; t < tables; ++t) scenario.AddRandom(t, random_, 3);
    EXPECT_EQ(CountsOf(scenario).launches, 1);

    const ColumnCopy copy{scenario.items()[0].output, {scenario.output_bytes(), 4}, 1, 4};
    scenario.Run(scenario.items(), {&copy, 1}, 16);
    const Counts counts = gpu_->TakeCounts();
    EXPECT_EQ(counts.launches, 2);
    EXPECT_EQ(counts.uploads, 1);
    EXPECT_EQ(counts.downloads, 1);
    EXPECT_LE(counts.downloaded_bytes, scenario.output_bytes() + 16);
    EXPECT_EQ(counts.syncs, 1);
  }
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
      EXPECT_EQ(counts.row_loads * 32, rows * dim);  // Each byte of codes is loaded once.
      EXPECT_GE(share, 0.75);
    }
  }
}

TEST_P(GpuBackend, NothingIsAllocatedOnceBuffersHaveGrown) {
  Scenario scenario(Open({.input_size = 16, .output_size = 16}),
                    AtEveryPrecision(CountingMatrix("t")));
  scenario.Add(0, Operation::kSum, OutputType::kFloat32, BagsOf(0, 5));
  EXPECT_EQ(CountsOf(scenario).allocations, 3);  // Staging, input and output.
  for (int i = 0; i < 5; ++i) EXPECT_EQ(CountsOf(scenario).allocations, 0);
}

TEST_P(GpuBackend, OnlyTheColumnsThatABatchWritesAreDownloadedAndChanged) {
  Scenario scenario(Open(), {SourceOf(CountingMatrix("t", 10, 4), {})});
  const std::vector<int64_t> rows = {1, 2};
  std::vector<WorkItem> items;
  for (const size_t first_column : {8, 0, 12}) {
    items.push_back(
        {.operation = Operation::kGather, .rows = rows, .output = {4 * first_column, 80}});
  }
  gpu_->TakeCounts();
  const Output output = scenario.Run(items, {}, 160);
  EXPECT_EQ(gpu_->TakeCounts().downloaded_bytes, 3 * 2 * 16);
  for (const WorkItem& item : items) scenario.ExpectRightAnswer(output, item);
  for (const size_t untouched : {16, 28, 64, 76, 96, 156})
    EXPECT_EQ(LoadUnaligned<uint32_t>(output.get() + untouched), UINT32_MAX);
}

TEST_P(GpuBackend, OnlyAMappedTablesRowsCrossTheBus) {
  for (const MemoryKind kind : {MemoryKind::kRegistered, MemoryKind::kManaged}) {
    const TestTensor tensor = CountingMatrix("t", 10, 16);
    Scenario scenario(Open({.mapped_kind = kind}),
                      {SourceOf(tensor, {}), SourceOf(tensor, {}, Placement::kMapped)});
    EXPECT_EQ(std::ranges::count(gpu_->Regions(), MemoryKind::kManaged, &emulator::Region::kind),
              kind == MemoryKind::kManaged ? 1 : 0);
    scenario.Add(0, Operation::kSum, OutputType::kFloat32, {{1, 2}, {2}});
    EXPECT_EQ(CountsOf(scenario).kernels.host_bytes, 0);
    scenario.Add(1, Operation::kSum, OutputType::kFloat32, {{3, kPadding, 4, 5}, {4}});
    EXPECT_EQ(CountsOf(scenario).kernels.host_bytes, 3 * 64);
  }
}

TEST_P(GpuBackend, ACacheAddsTwoLaunchesAndNoSyncCopyOrAllocation) {
  for (const uint32_t tables : {1, 7, 40}) {
    std::vector<TableSource> sources;
    for (uint32_t t = 0; t < tables; ++t) {
      sources.push_back(SourceOf(RandomMatrix("t", 100, 1 + 3 * t, random_), kPrecisions[t % 7],
                                 Placement::kCached));
    }
    Scenario scenario(Open(), std::move(sources), {.policy = cache::Policy::kTinyLfu});
    for (uint32_t t = 0; t < tables; ++t) scenario.AddRandom(t, random_, 3);
    scenario.Add(0, Operation::kSum, OutputType::kFloat32, {{1}, {1}});
    scenario.ExpectRightAnswers();
    const Counts counts = CountsOf(scenario);
    EXPECT_EQ(counts.launches, 3);
    EXPECT_EQ(counts.uploads, 1);
    EXPECT_EQ(counts.downloads, 1);
    EXPECT_EQ(counts.syncs, 1);  // At the batch's end.
    EXPECT_EQ(counts.allocations, 0);
  }
}

TEST_P(GpuBackend, EachDistinctAdmittedMissCrossesTheBusOnce) {
  for (const cache::Policy policy : {cache::Policy::kLru, cache::Policy::kTinyLfu}) {
    for (const size_t dim : {1, 20, 1000}) {
      // Ten rows, hundreds of times each, compete for the ways of one set.
      const TableSource table = SourceOf(CountingMatrix("t", 100, dim), {}, Placement::kCached);
      Scenario scenario(Open(), {table}, {{.share = 0.16}, policy});
      scenario.Add(0, Operation::kSum, OutputType::kFloat32, BagsOf(0, dim < 100 ? 20 : 1));
      EXPECT_EQ(CountsOf(scenario).kernels.host_bytes, 10 * table.format().stride());
      EXPECT_EQ(CountsOf(scenario).kernels.host_bytes, 0);
    }
  }
}

TEST_P(GpuBackend, ALaterBatchDoesNotEvictWhatAnEarlierOneHasYetToPool) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Scenario scenario(Open({.input_size = 64 * kKiB, .output_size = 64 * kKiB}, kGiB, seed),
                      {SourceOf(CountingMatrix("t", 48), {}, Placement::kCached)});
    for (int64_t first = 0; first < 48; first += 16) {
      scenario.Add(0, Operation::kGather, OutputType::kFloat32, {RowsFrom(first, 16)});
    }
    gpu_->SetPaused(true);
    std::vector<std::future<TestResult>> results;
    for (const WorkItem& item : scenario.items()) results.push_back(Start(scenario.BatchOf(item)));
    gpu_->SetPaused(false);
    for (size_t i = 0; i < results.size(); ++i) {
      const TestResult result = results[i].get();
      scenario.ExpectRightAnswer(result.output, scenario.items()[i]);
      EXPECT_EQ(Total(result).evictions, i == 0 ? 0 : 16);
    }
  }
}

TEST_P(GpuBackend, BatchesInFlightOverlapAndAreRightInAnyOrderOfTheStreams) {
  size_t overlapped = 0;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Backend& backend = Open({.input_size = 64 * kKiB, .output_size = 64 * kKiB}, kGiB, seed);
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

TEST_P(GpuBackend, TooLittleMemoryIsRefusedAtLoadWithTheNumbers) {
  Backend& backend = Open({.input_size = kMiB, .output_size = kMiB}, 8 * kMiB);
  EXPECT_EQ(backend.Capacity().device, 2 * kMiB);
  const TestTensor tensor = CountingMatrix("t", 96, 8192);
  EXPECT_THAT(backend.Load(std::vector{SourceOf(tensor, {})}, {}, {}).status(),
              IsError(Code::kResourceExhausted, "need 3.00 MiB of GPU memory", "2.00 MiB free"));
  Must(backend.Load(std::vector{SourceOf(tensor, {}, Placement::kMapped)}, {}, {}));
}

TEST_P(GpuBackend, ABatchThatDoesNotFitFailsAlone) {
  Scenario scenario(Open({.input_size = kMiB, .output_size = kMiB}, 8 * kMiB),
                    {SourceOf(CountingMatrix("t", 1, 8192), {})});
  scenario.Add(0, Operation::kSum, OutputType::kFloat32, {{0}, {1}});
  const std::vector<int64_t> rows(128);
  const WorkItem huge{.operation = Operation::kGather, .rows = rows, .output = {0, 32 * kKiB}};
  const TestResult result = RunBatch(*backend_, {&scenario.tables(), {&huge, 1}, {}, 4 * kMiB});
  EXPECT_THAT(result.statuses, testing::ElementsAre(IsError(Code::kResourceExhausted)));
  Must(result.device_fault);
  scenario.ExpectRightAnswers();
}

TEST_P(GpuBackend, AFaultFailsTheBatchesInFlightAndAllLaterOnes) {
  Backend& backend = Open();
  Scenario good(backend, {SourceOf(CountingMatrix("t"), {})});
  Scenario bad(backend, {SourceOf(CountingMatrix("t"), {})});
  good.Add(0, Operation::kSum, OutputType::kFloat32, {{0}, {1}});
  bad.Add(0, Operation::kSum, OutputType::kFloat32, {{int64_t{1} << 50}, {1}});
  gpu_->SetPaused(true);
  std::vector<std::future<TestResult>> results;
  results.push_back(Start(bad));
  results.push_back(Start(good));
  gpu_->SetPaused(false);
  for (auto& result : results) result.wait();
  results.push_back(Start(good));
  for (auto& future : results) {
    const TestResult result = future.get();
    EXPECT_THAT(result.device_fault,
                IsError(Code::kUnavailable, "gpu:0 has failed", "outside device"));
    EXPECT_THAT(result.statuses, testing::ElementsAre(result.device_fault));
  }
}

TEST_P(GpuBackend, AHangIsAFault) {
  using std::chrono::seconds;
  Scenario scenario(Open({.clock = &clock_}), {SourceOf(CountingMatrix("t"), {})});
  scenario.Add(0, Operation::kSum, OutputType::kFloat32, {{0}, {1}});
  scenario.ExpectRightAnswers();
  clock_.Advance(seconds(30));
  gpu_->SetPaused(true);
  std::future<TestResult> stuck = Start(scenario);
  clock_.Advance(seconds(59));
  EXPECT_EQ(stuck.wait_for(seconds(0)), std::future_status::timeout);
  clock_.Advance(seconds(1));
  const TestResult failed = stuck.get();
  EXPECT_THAT(failed.device_fault, IsError(Code::kUnavailable, "did not end in 60.0 s"));
  EXPECT_THAT(Start(scenario).get().device_fault, IsError(Code::kUnavailable));
  gpu_->SetPaused(false);
  backend_.reset();  // The batch ends now, when its output may belong to another request.
  EXPECT_EQ(LoadUnaligned<uint32_t>(failed.output.get()), UINT32_MAX);
}

TEST_P(GpuBackend, AHangFailsABatchThatWaitsForItsTurn) {
  Scenario scenario(Open({.clock = &clock_}), {SourceOf(CountingMatrix("t"), {})});
  scenario.Add(0, Operation::kSum, OutputType::kFloat32, {{0}, {1}});
  gpu_->SetPaused(true);
  for (size_t i = 0; i < gpu::Pipeline::kDepth; ++i) Start(scenario);
  auto waiting = std::async(std::launch::async, [&] { return Start(scenario).get(); });
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  clock_.Advance(std::chrono::minutes(1));
  EXPECT_THAT(waiting.get().device_fault, IsError(Code::kUnavailable, "did not end"));
  gpu_->SetPaused(false);
}

INSTANTIATE_TEST_SUITE_P(, GpuBackend, testing::Values(32, 64), testing::PrintToStringParamName());

}  // namespace
}  // namespace hotrow::test
