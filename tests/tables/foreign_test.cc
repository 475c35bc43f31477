// Tables as other programs store them: .npy files, and FBGEMM's and PyTorch's quantised rows.

#include <algorithm>

#include "tables/formats/checkpoint.h"
#include "tables/formats/npy.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"

namespace hotrow::test {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

class Foreign : public testing::Test {
 protected:
  static std::string Npy(const std::string& descr, const char* order, const char* shape,
                         const std::string& data, char version = 1) {
    const std::string header =
        fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}  \n", descr, order, shape);
    const std::string length = BytesOf(std::vector{static_cast<uint32_t>(header.size())});
    return std::string(kNpyMagic) + version + '\0' + length.substr(0, version == 1 ? 2 : 4) +
           header + data;
  }

  absl::StatusOr<TableSource> Open(const std::string& bytes,
                                   std::optional<ForeignFormat> format = {},
                                   std::optional<Precision> served = {}) const {
    HOTROW_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(dir_.Write("t", bytes)));
    HOTROW_ASSIGN_OR_RETURN(FoundTable table, checkpoint.FindTable("t"));
    table.foreign = format;
    return TableSource::Create(table, served);
  }

  static std::string OneRow(const std::string& bytes, std::vector<TestTensor> more = {}) {
    more.push_back({{"t", "U8", {1, bytes.size()}}, bytes});
    return Safetensors(more);
  }

  TempDir dir_;
};

TEST_F(Foreign, ANpyFileMayHaveEitherOrderOfAxesAndOfBytes) {
  std::string big_endian = BytesOf(std::vector{6.0F, 4.0F, 2.0F, 5.0F, 3.0F, 1.0F});
  std::ranges::reverse(big_endian);
  for (const std::string& file :
       {Npy("'<f4'", "False", "(3, 2)", BytesOf(std::vector{1.0F, 2.0F, 3.0F, 4.0F, 5.0F, 6.0F})),
        Npy("'<f8'", "True", "(3L, 2L)", BytesOf(std::vector{1.0, 3.0, 5.0, 2.0, 4.0, 6.0}), 2),
        Npy("'>f2'", "False", "(3,2)", "\x3c\0\x40\0\x42\0\x44\0\x45\0\x46\0"s, 3),
        Npy("\">f4\"", "True", "(3, 2,)", big_endian)}) {
    const TableSource table = Must(Open(file));
    EXPECT_THAT(DecodedRows(table), ElementsAre(Row{1, 2}, Row{3, 4}, Row{5, 6}));
    EXPECT_THAT(DecodedRows(table.Sliced(table.slice().RowPart(0, 2))),
                ElementsAre(Row{1, 2}, Row{5, 6}));
  }
}

TEST_F(Foreign, ANpyFileThatIsNoTableIsRefusedWithTheReason) {
  const auto refusal = [&](const std::string& descr, const char* shape, size_t bytes) {
    return std::string(
        Message(Open(Npy(descr, "False", shape, std::string(bytes, '\0'))).status()));
  };
  EXPECT_THAT(refusal("'<i8'", "(1, 1)", 8), testing::HasSubstr("holds I64"));
  EXPECT_THAT(refusal("'<f4'", "(2,)", 8), testing::HasSubstr("1 dimension"));
  EXPECT_THAT(refusal("'<f4'", "(2, 2)", 15), testing::HasSubstr("truncated"));
  EXPECT_THAT(refusal("'<f4'", "(4294967296, 4294967296)", 0), testing::HasSubstr("overflows"));
  EXPECT_THAT(refusal("'<f4'", "(-1, 1)", 4), testing::HasSubstr("not a list of sizes"));
  for (const char* descr : {"'|O'", "'<f16'", "'<c8'", "[('a', '<f4')]"}) {
    EXPECT_THAT(refusal(descr, "(1, 1)", 8), testing::HasSubstr("astype"));
  }
}

TEST_F(Foreign, QuantisedRowsKeepTheirValuesInEveryLayout) {
  using enum ForeignLayout;
  using enum Precision;
  const std::string halves = "\0\x40\0\x3c"s;  // A scale of 2 and a bias of 1.
  const std::string floats = BytesOf(std::vector{2.0F, 1.0F});
  const std::vector<TestTensor> apart = {{{"t_qscale", "F16", {1, 1}}, halves.substr(0, 2)},
                                         {{"t_qbias", "F16", {1, 1}}, halves.substr(2)}};
  const auto rows = [&](const std::string& file, ForeignFormat format) {
    const TableSource table = Must(Open(file, format));
    EXPECT_EQ(table.format().precision, format.layout == kFusedFp32 ? kFp32 : format.precision);
    return DecodedRows(table);
  };
  for (const auto& [precision, codes] :
       {std::pair(kInt8, "\0\1\2\3"s), {kInt4, "\x10\x32"s}, {kInt2, "\xe4"s}}) {
    const std::string tbe = halves + codes;
    const auto expected = ElementsAre(Row{1, 3, 5, 7});
    EXPECT_THAT(rows(OneRow(tbe), {kTbe, precision, 4}), expected);
    EXPECT_THAT(rows(OneRow(tbe + std::string(16 - tbe.size(), 'x')), {kTbe, precision, 4}),
                expected);
    EXPECT_THAT(rows(OneRow(codes + halves), {kFused, precision}), expected);
    EXPECT_THAT(rows(OneRow(codes + floats), {kFusedFp32, precision}), expected);
    EXPECT_THAT(rows(OneRow(codes, apart), {kSplit, precision}), expected);
  }
  EXPECT_THAT(rows(OneRow(halves), {kTbe, kFp16, 2}), ElementsAre(Row{2, 1}));
  EXPECT_THAT(rows(OneRow("\x38\x40"), {kTbe, kFp8, 2}), ElementsAre(Row{1, 2}));
}

TEST_F(Foreign, AnFp32ScaleIsKeptWhole) {
  const std::string file = OneRow("\1" + BytesOf(std::vector{0.1F, 0.0F}));
  const ForeignFormat format{ForeignLayout::kFusedFp32, Precision::kInt8};
  EXPECT_EQ(DecodedRows(Must(Open(file, format, Precision::kFp32)))[0][0], 0.1F);
  EXPECT_EQ(DecodedRows(Must(Open(file, format)))[0][0], 0.1F);
}

TEST_F(Foreign, ADescriptionThatDoesNotFitIsRefused) {
  using enum ForeignLayout;
  const std::string file = OneRow(std::string(32, '\x7c'));
  const auto is_invalid = [](const char* why) { return IsError(Code::kInvalidArgument, why); };
  EXPECT_THAT(Open(file).status(), is_invalid("`stored`"));
  EXPECT_THAT(Open(file, {{kTbe, Precision::kInt8}}).status(), is_invalid("needs a dim"));
  EXPECT_THAT(Open(file, {{kTbe, Precision::kInt8, 8}}).status(), is_invalid("32 bytes"));
  EXPECT_THAT(Open(file, {{kFused, Precision::kInt8, 24}}).status(), is_invalid("24 columns"));
  EXPECT_THAT(Open(file, {{kFused, Precision::kFp16}}).status(), is_invalid("is for int8"));
  EXPECT_THAT(Open(file, {{kSplit, Precision::kInt8}}).status(), is_invalid("'t_qscale'"));
  std::array<std::byte, 32> row{};
  EXPECT_THAT(Must(Open(file, {{kFused, Precision::kInt8}})).Read({0, 1}, row.data()),
              is_invalid("row 0: its scale or bias"));
}

TEST_F(Foreign, APickleIsAnsweredWithTheExportCommand) {
  const auto needs_exporting =
      IsError(Code::kInvalidArgument, "python -m hotrow.export " + dir_.path().native());
  for (const char* start : {"PK\x03\x04 and so on", "\x80\x02 and so on", "\x80\x05"})
    EXPECT_THAT(Open(start).status(), needs_exporting);
  EXPECT_THAT(Open("version https://git-lfs").status(), IsError(Code::kDataLoss, "Git LFS"));
  dir_.Write(".metadata", "");
  EXPECT_THAT(Checkpoint::Open(dir_.path()).status(), needs_exporting);
}

}  // namespace
}  // namespace hotrow::test
