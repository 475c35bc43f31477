// What every backend must do, checked against the float64 reference.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>
#include <thread>
#include <vector>

#include "base/enum_names.h"
#include "tables/small_float.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"

namespace hotrow::test {
namespace {

constexpr std::array kPrecisions = {Precision::kFp32, Precision::kFp16, Precision::kBf16,
                                    Precision::kFp8,  Precision::kInt8, Precision::kInt4,
                                    Precision::kInt2};

// The data that a work item points to.
struct Bags {
  std::vector<int64_t> rows;
  std::vector<uint32_t> lengths;
  std::vector<float> weights;
  std::vector<uint32_t> divisors;
};

// Tables on a backend, and a batch that grows item by item.
class Scenario {
 public:
  Scenario(Backend& backend, std::vector<TableSource> sources)
      : backend_(backend), sources_(std::move(sources)), set_(Must(backend.Load(sources_, {}))) {
    for (const TableSource& source : sources_) decoded_.push_back(DecodedRows(source));
  }

  const TableSet& tables() const { return *set_; }
  std::span<const WorkItem> items() const { return items_; }

  // The item's columns have `margin` others on each side, so that they start at any alignment.
  const WorkItem& Add(uint32_t table, Operation operation, OutputType type, Bags bags,
                      size_t margin = 0) {
    const Bags& kept = bags_.emplace_back(std::move(bags));
    const size_t stride = (sources_[table].format().dim + 2 * margin) * SizeOf(type);
    items_.push_back({table, operation, type, kept.rows, kept.lengths, kept.weights, kept.divisors,
                      OutputColumns{output_bytes_ + margin * SizeOf(type), stride}});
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

  Lease Run(std::span<const WorkItem> items, std::span<const ColumnCopy> copies = {},
            size_t extra_bytes = 0, bool may_run_inline = false) const {
    BatchResult result = RunAndWait(
        backend_, {set_.get(), items, copies, output_bytes_ + extra_bytes, may_run_inline});
    for (const absl::Status& status : result.statuses) Must(status);
    return std::move(result.output);
  }

  void ExpectRightAnswers() const {
    const Lease output = Run(items_);
    for (const WorkItem& item : items_) {
      const RowFormat format = sources_[item.table].format();
      ASSERT_TRUE(Matches(output.get(), item, decoded_[item.table]))
          << Name(format.precision) << " x " << format.dim << " to " << Name(item.output_type);
    }
  }

  // The bytes that an item wrote.
  std::string Extract(const Lease& output, const WorkItem& item) const {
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

std::vector<TableSource> AtEveryPrecision(const TestTensor& tensor) {
  std::vector<TableSource> sources;
  sources.reserve(kPrecisions.size());
  for (const Precision precision : kPrecisions) sources.push_back(SourceOf(tensor, precision));
  return sources;
}

Scenario MixedScenario(Backend& backend, Random& random) {
  std::vector<TableSource> sources;
  for (size_t t = random.Between(1, 5); t > 0; --t) {
    const size_t dim = random.OneIn(2) ? random.Between(1, 140) : size_t{4} << random.Below(7);
    sources.push_back(
        SourceOf(RandomMatrix("t", random.Between(1, 50), dim, random), random.Any<Precision>()));
  }
  const size_t tables = sources.size();
  Scenario scenario(backend, std::move(sources));
  for (size_t i = random.Between(1, 8); i > 0; --i) {
    scenario.AddRandom(static_cast<uint32_t>(random.Below(tables)), random, 12);
  }
  return scenario;
}

class Conformance : public DeviceTest {};

TEST_P(Conformance, EveryPrecisionAtEveryKindOfWidth) {
  Random random(1);
  for (const size_t dim :
       {1,  2,  3,  4,  5,  7,   8,   9,   15,  16,  17,  24,  31,   32,   33,
        48, 63, 64, 65, 96, 127, 128, 129, 200, 256, 257, 515, 1024, 8191, 8192}) {
    Scenario scenario(backend(), AtEveryPrecision(RandomMatrix("t", 12, dim, random)));
    for (uint32_t table = 0; table < kPrecisions.size(); ++table) {
      for (int i = dim < 500 ? 3 : 1; i > 0; --i)
        scenario.AddRandom(table, random, dim < 500 ? 6 : 2);
    }
    ASSERT_NO_FATAL_FAILURE(scenario.ExpectRightAnswers());
  }
}

TEST_P(Conformance, MixedBatches) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Random random(seed);
    ASSERT_NO_FATAL_FAILURE(MixedScenario(backend(), random).ExpectRightAnswers())
        << "seed " << seed;
  }
}

TEST_P(Conformance, BatchingNeverChangesABit) {
  for (uint64_t seed = 100; seed < 115; ++seed) {
    Random random(seed);
    const Scenario scenario = MixedScenario(backend(), random);
    const Lease together = scenario.Run(scenario.items());
    for (WorkItem rest : scenario.items()) {
      while (rest.output_rows() > 0) {
        const WorkItem bag = rest.TakeFront(1, rest.length(0));
        const Lease alone = scenario.Run({&bag, 1}, {}, 0, /*may_run_inline=*/true);
        ASSERT_EQ(scenario.Extract(alone, bag), scenario.Extract(together, bag)) << "seed " << seed;
      }
    }
  }
}

TEST_P(Conformance, ConcurrentBatchesKeepToThemselves) {
  std::vector<std::jthread> threads;
  for (uint64_t seed = 0; seed < backend().concurrency(); ++seed) {
    threads.emplace_back([this, seed] {
      Random random(200 + seed);
      const Scenario scenario = MixedScenario(backend(), random);
      for (int i = 0; i < 10; ++i) scenario.ExpectRightAnswers();
    });
  }
}

TEST_P(Conformance, OneIdRepeatedFourMillionTimesStaysAccurate) {
  constexpr uint32_t kLength = 4'000'000;
  const TestTensor tensor = Matrix("t", 3, {0.1F, -0.7F, 0.333F});
  Scenario scenario(backend(),
                    {SourceOf(tensor, Precision::kFp32), SourceOf(tensor, Precision::kInt4)});
  scenario.Add(0, Operation::kSum, OutputType::kFloat32,
               {std::vector<int64_t>(kLength), {kLength}});
  scenario.Add(1, Operation::kSum, OutputType::kFloat32,
               {std::vector<int64_t>(kLength), {kLength}, std::vector(kLength, 0.3F), {kLength}});
  scenario.ExpectRightAnswers();
}

TEST_P(Conformance, TheBoundHoldsWhenEveryAdditionRoundsTheSameWay) {
  // After the first row, each of the others is just too small to change the running sums.
  Scenario scenario(backend(),
                    {SourceOf(Matrix("t", 2, {-1.0078125F, 1.0078125F, 1, 3}), Precision::kInt2)});
  for (const uint32_t length : {48, 64, 128, 500}) {
    Bags bag{std::vector<int64_t>(length, 1), {length}, std::vector(length, 0x1.fep-25F)};
    bag.rows[0] = 0;
    bag.weights[0] = 1;
    scenario.Add(0, Operation::kSum, OutputType::kFloat32, std::move(bag));
  }
  scenario.ExpectRightAnswers();
}

TEST_P(Conformance, PaddingAddsNothingWhateverItsWeight) {
  Scenario scenario(backend(), AtEveryPrecision(CountingMatrix("t")));
  for (uint32_t table = 0; table < kPrecisions.size(); ++table) {
    scenario.Add(table, Operation::kSum, OutputType::kFloat32,
                 {{kPadding, 2, kPadding}, {2, 1}, {NAN, 2, INFINITY}});
  }
  scenario.ExpectRightAnswers();
}

TEST_P(Conformance, GathersEveryHalfUnchanged) {
  std::vector<uint16_t> halves(0x10000);
  std::iota(halves.begin(), halves.end(), uint16_t{0});
  Scenario scenario(backend(), {SourceOf({{"t", "F16", {512, 128}}, BytesOf(halves)}, {})});
  Bags all{std::vector<int64_t>(512)};
  std::iota(all.rows.begin(), all.rows.end(), 0);
  scenario.Add(0, Operation::kGather, OutputType::kFloat16, std::move(all));
  const Lease output = scenario.Run(scenario.items());
  for (const uint16_t half : halves) {
    const float actual = HalfToFloat(LoadUnaligned<uint16_t>(output.get() + 2 * size_t{half}));
    ASSERT_TRUE(std::isnan(HalfToFloat(half)) ? std::isnan(actual) : actual == HalfToFloat(half))
        << half;
  }
}

TEST_P(Conformance, NarrowOutputsRoundOnceToNearestEven) {
  std::vector<float> values = {65519, 65520, -1e30F, 0x1p-25F, 0x1.8p-24F, 0x1.002p-25F, 3.4e38F};
  for (int i = 0; values.size() < 64; ++i) values.push_back(1 + static_cast<float>(i) * 0x1p-12F);
  for (int i = 0; values.size() < 99; ++i) values.push_back(-1 - static_cast<float>(i) * 0x1p-9F);
  Scenario scenario(backend(), {SourceOf(Matrix("t", values.size(), values), {})});
  scenario.Add(0, Operation::kSum, OutputType::kFloat16, {{0}, {1}});
  scenario.Add(0, Operation::kSum, OutputType::kBfloat16, {{0}, {1}});
  const Lease output = scenario.Run(scenario.items());
  std::vector<uint16_t> wanted(values.size());
  std::ranges::transform(values, wanted.begin(), FloatToHalf);
  EXPECT_EQ(scenario.Extract(output, scenario.items()[0]), BytesOf(wanted));
  std::ranges::transform(values, wanted.begin(), FloatToBfloat);
  EXPECT_EQ(scenario.Extract(output, scenario.items()[1]), BytesOf(wanted));
}

TEST_P(Conformance, CopiesRepeatPooledColumns) {
  for (uint64_t seed = 300; seed < 320; ++seed) {
    Random random(seed);
    const Scenario scenario = MixedScenario(backend(), random);
    const Lease plain = scenario.Run(scenario.items());
    std::vector<WorkItem> copied;  // The items as they appear at the copies' destinations.
    std::vector<ColumnCopy> copies;
    size_t end = scenario.output_bytes();
    for (const WorkItem& item : scenario.items()) {
      if (item.output_rows() == 0) continue;
      const size_t row_bytes = scenario.Extract(plain, item).size() / item.output_rows();
      const size_t margin = random.Below(3) * SizeOf(item.output_type);
      copied.emplace_back(item).output = {end + margin, row_bytes + margin};
      copies.push_back({item.output, copied.back().output, item.output_rows(), row_bytes});
      end += RoundUp(item.output_rows() * (row_bytes + margin), 16);
    }
    const Lease output = scenario.Run(scenario.items(), copies, end - scenario.output_bytes());
    for (size_t i = 0; i < copies.size(); ++i) {
      WorkItem original = copied[i];
      original.output = copies[i].from;
      ASSERT_EQ(scenario.Extract(output, copied[i]), scenario.Extract(plain, original)) << seed;
      ASSERT_EQ(scenario.Extract(output, original), scenario.Extract(plain, original)) << seed;
    }
  }
}

TEST_P(Conformance, TheEstimateIsWhatLoadingTakes) {
  const auto sources = AtEveryPrecision(CountingMatrix("t", 1000, 128));
  const MemoryUse estimate = backend().Estimate(sources);
  const MemoryUse taken = Must(backend().Load(sources, {.threads = 2}))->memory();
  EXPECT_EQ(estimate.host, taken.host);
  EXPECT_EQ(estimate.device, taken.device);
  EXPECT_NEAR(double(taken.host + taken.device), 1000 * (512 + 256 + 256 + 128 + 144 + 80 + 48),
              4096);
}

TEST_P(Conformance, ARowThatCannotBeConvertedFailsTheLoad) {
  const std::vector sources = {SourceOf(Matrix("t", 1, {1, NAN}), Precision::kInt8)};
  EXPECT_THAT(backend().Load(sources, {}).status(), IsError(Code::kInvalidArgument, "'t', row 1"));
}

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(AllDevices()), DeviceTest::NameOf);

}  // namespace
}  // namespace hotrow::test
