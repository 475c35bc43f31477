#include "tables/table_source.h"

#include <cmath>

#include "tables/parallel_load.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"

namespace hotrow::test {
namespace {

using enum Precision;
using testing::ElementsAre;

absl::Status ReadAll(const TableSource& table, const LoadOptions& options = {.threads = 3}) {
  std::vector<std::byte> bytes(table.bytes());
  return LoadInParallel({&table, 1}, options, [&](size_t, RowRange range) {
    return table.Read(range, &bytes[range.first * table.format().stride()]);
  });
}

TEST(TableSource, ASliceOfASliceHasTheTablesValuesExactly) {
  Random random(3);
  for (int i = 0; i < 300; ++i) {
    TableSource table =
        SourceOf(RandomMatrix("t", random.Between(9, 30), random.Between(9, 40), random),
                 random.Any<Precision>());
    if (random.OneIn(2)) table = Packed({&table, 1})[0];
    TableSource part = table;
    for (int level = 0; level < 2; ++level) {
      const Slice whole = Slice::Whole(part.rows(), part.format().dim);
      const auto index = static_cast<uint32_t>(random.Below(3));
      part = part.Sliced(random.OneIn(2) ? whole.RowPart(index, 3) : whole.ColumnPart(index, 3));
    }
    const std::vector<Row> all = DecodedRows(table);
    const std::vector<Row> some = DecodedRows(part);
    const Slice& slice = part.slice();
    for (size_t row = 0; row < some.size(); ++row) {
      const auto first = all.at(slice.RowAt(row)).begin() + slice.first_column;
      ASSERT_EQ(some[row], Row(first, first + slice.columns));
    }
  }
}

TEST(TableSource, ReadsEveryFloatType) {
  const std::vector<std::pair<TestTensor, Precision>> cases = {
      {{{"t", "F64", {1, 3}}, BytesOf(std::vector{1.0, -2.0, 0.5})}, kFp32},
      {{{"t", "F32", {1, 3}}, BytesOf(std::vector{1.0F, -2.0F, 0.5F})}, kFp32},
      {{{"t", "F16", {1, 3}}, BytesOf(std::vector<uint16_t>{0x3C00, 0xC000, 0x3800})}, kFp16},
      {{{"t", "BF16", {1, 3}}, BytesOf(std::vector<uint16_t>{0x3F80, 0xC000, 0x3F00})}, kBf16}};
  for (const auto& [tensor, as_stored] : cases) {
    EXPECT_EQ(SourceOf(tensor, {}).format().precision, as_stored);
    EXPECT_THAT(DecodedRows(SourceOf(tensor, {})), ElementsAre(Row{1, -2, 0.5}));
    EXPECT_THAT(DecodedRows(SourceOf(tensor, kFp8)), ElementsAre(Row{1, -2, 0.5}));
  }
}

TEST(TableSource, RefusesWhatCannotBeATable) {
  const auto create = [](const char* dtype, std::vector<uint64_t> shape) {
    return TableSource::Create({"t", {{"w", dtype, std::move(shape)}}}, {}).status();
  };
  EXPECT_THAT(create("U8", {2, 2}), IsError(Code::kInvalidArgument, "'w' holds U8"));
  EXPECT_THAT(create("F32", {2}), IsError(Code::kInvalidArgument, "1 dimension"));
  EXPECT_THAT(create("F32", {0, 2}), IsError(Code::kInvalidArgument, "0 x 2"));
  EXPECT_THAT(create("F32", {2, 8193}), IsError(Code::kInvalidArgument, "2 x 8193", "8192"));
  Must(create("F32", {2, 8192}));
}

TEST(TableSource, TheFirstBadRowIsNamedWhateverTheThreads) {
  std::vector<float> values(400'000);
  for (size_t row = 131'071; row < 200'000; ++row) values[2 * row + 1] = NAN;
  const TestTensor tensor = Matrix("item", 2, values);
  for (const Precision precision : {kInt8, kFp32}) {
    EXPECT_THAT(ReadAll(SourceOf(tensor, precision)),
                IsError(Code::kInvalidArgument, "table 'item', row 131071: column 1 is NaN"));
  }
}

TEST(TableSource, ADoubleThatOverflowsFp32IsRefused) {
  EXPECT_THAT(ReadAll(SourceOf({{"t", "F64", {2, 1}}, BytesOf(std::vector{1.0, 1e300})}, {})),
              IsError(Code::kInvalidArgument, "row 1"));
}

TEST(TableSource, AFileTruncatedWhileLoadingIsAnError) {
  const TempDir dir;
  const auto path = dir.Write("m", Safetensors({CountingMatrix("a", 1000)}));
  const auto table =
      Must(TableSource::Create({"a", Must(ReadSafetensors(path)).tensors.at(0)}, {}));
  std::filesystem::resize_file(path, 1000);
  EXPECT_THAT(ReadAll(table), IsError(Code::kDataLoss, "truncated while in use"));
}

TEST(ParallelLoad, CoversEachRowOnceInSmallRanges) {
  const std::vector tables = {SourceOf(CountingMatrix("a", 50'000), kInt4),
                              SourceOf(CountingMatrix("b", 1), {}),
                              SourceOf(CountingMatrix("c", 20, 8192), {})};
  std::vector<std::vector<int>> visits = {std::vector(50'000, 0), {0}, std::vector(20, 0)};
  uint64_t progress = 0;
  Must(LoadInParallel(tables, {.threads = 3, .on_progress = [&](uint64_t n) { progress += n; }},
                      [&](size_t table, RowRange range) {
                        EXPECT_LE(range.count * tables[table].stored_stride(), 1 << 20);
                        for (size_t i = 0; i < range.count; ++i) ++visits[table][range.first + i];
                        return absl::OkStatus();
                      }));
  EXPECT_THAT(visits, testing::Each(testing::Each(1)));
  EXPECT_EQ(progress, tables[0].bytes() + tables[1].bytes() + tables[2].bytes());
}

TEST(ParallelLoad, StopsWhenAsked) {
  std::stop_source stop;
  EXPECT_THAT(
      ReadAll(SourceOf(CountingMatrix("a", 100'000), {}),
              {.on_progress = [&](uint64_t) { stop.request_stop(); }, .stop = stop.get_token()}),
      IsError(Code::kCancelled));
}

}  // namespace
}  // namespace hotrow::test
