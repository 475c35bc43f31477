#include "tables/formats/safetensors.h"

#include <string>

#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

std::string File(const std::string& header, const std::string& data) {
  return BytesOf(std::vector<uint64_t>{header.size()}) + header + data;
}

std::string Entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& dtype = "F32") {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape,
                     offsets);
}

class SafetensorsTest : public testing::Test {
 protected:
  absl::Status Open(const std::string& bytes) {
    return ReadSafetensors(dir_.Write("m.safetensors", bytes)).status();
  }

  absl::Status Open(const std::string& entries, size_t data_bytes) {
    return Open(File("{" + entries + "}", std::string(data_bytes, '\0')));
  }

  absl::StatusOr<TensorFile> OpenIndex(const std::string& weight_map) {
    return ReadSafetensorsIndex(dir_.Write("m.index.json", R"({"weight_map":)" + weight_map + "}"));
  }

  template <typename... Parts>
  static testing::Matcher<absl::Status> IsDamaged(const Parts&... parts) {
    return IsError(Code::kDataLoss, "/m.", parts...);
  }

  TempDir dir_;
};

TEST_F(SafetensorsTest, ReadsDataAtAnyAlignment) {
  for (size_t spaces = 0; spaces < 8; ++spaces) {
    const std::string header = R"({"__metadata__":{"a":"b"},)" +
                               Entry("pad", "[1]", "[0,1]", "U8") + "," +
                               Entry("t", "[1,2]", "[1,9]") + "}" + std::string(spaces, ' ');
    const auto path = dir_.Write("m", File(header, "x" + BytesOf(std::vector{1.5F, -2.0F})));
    const auto table =
        Must(TableSource::Create({"t", Must(ReadSafetensors(path)).tensors.at(1)}, {}));
    EXPECT_THAT(DecodedRows(table), ElementsAre(Row{1.5, -2}));
  }
}

TEST_F(SafetensorsTest, EmptyAndScalarTensorsAreLegal) {
  Must(Open(Entry("empty", "[0,4]", "[0,0]") + "," + Entry("scalar", "[]", "[0,4]"), 4));
}

TEST_F(SafetensorsTest, EveryTruncationIsRefused) {
  const std::string whole = Safetensors({CountingMatrix("a", 2), CountingMatrix("b", 2)});
  Must(Open(whole));
  for (size_t size = 0; size < whole.size(); ++size) {
    ASSERT_THAT(Open(whole.substr(0, size)), IsDamaged("truncated")) << size;
  }
}

TEST_F(SafetensorsTest, AHeaderThatLiesIsRefused) {
  EXPECT_THAT(Open(Entry("a", "[2,2]", "[0,8]"), 8), IsDamaged("'a'", "need 16 bytes", "span 8"));
  EXPECT_THAT(Open(Entry("a", "[4294967296,4294967296]", "[0,0]"), 0), IsDamaged("overflows"));
  EXPECT_THAT(Open(Entry("a", "[-1]", "[0,4]"), 4), IsDamaged("'a'", "shape"));
  EXPECT_THAT(Open(Entry("a", "[1.5]", "[0,4]"), 4), IsDamaged("'a'", "shape"));
  EXPECT_THAT(Open(Entry("a", "[1]", "[4,0]"), 4), IsDamaged("'a'", "data_offsets"));
  EXPECT_THAT(Open(Entry("a", "[1]", "[0,4]", "F33"), 4), IsDamaged("dtype 'F33'"));
  EXPECT_THAT(Open(R"("a":7)", 0), IsDamaged("'a'", "no dtype"));
  EXPECT_THAT(Open(Entry("a", "[1]", "[4,8]"), 8), IsDamaged("'a'", "gap"));
  EXPECT_THAT(Open(Entry("a", "[1]", "[0,4]"), 7), IsDamaged("3 stray bytes"));
  EXPECT_THAT(Open(Entry("a", "[2]", "[0,8]") + "," + Entry("b", "[1]", "[4,8]"), 8),
              IsDamaged("'b'", "overlaps"));
  EXPECT_THAT(Open(Entry("a", "[1,2]", "[0,8]") + "," + Entry("a", "[2,1]", "[0,8]"), 8),
              IsDamaged("'a' appears twice"));
  EXPECT_THAT(Open(BytesOf(std::vector{UINT64_MAX}) + "{}"), IsDamaged("the limit is"));
}

TEST_F(SafetensorsTest, BrokenJsonIsRefused) {
  EXPECT_THAT(Open(R"("a":)", 0), IsDamaged("invalid JSON"));
  EXPECT_THAT(Open("\"\xff\":1", 0), IsDamaged("invalid JSON"));
  EXPECT_THAT(Open(R"("a":1e999)", 0), IsDamaged("out of range"));
  EXPECT_THAT(Open(R"("a":)" + std::string(100'000, '[') + std::string(100'000, ']'), 0),
              IsDamaged("nested"));
}

TEST_F(SafetensorsTest, AHugeHeaderIsNotParsedInQuadraticTime) {
  std::string list = "0";
  for (const char* item : {",0", ",{}"}) {
    for (int i = 0; i < 300'000; ++i) list += item;
  }
  EXPECT_THAT(Open(R"("a":[)" + list + R"(,{"x":1,"x":2}])", 0), IsDamaged("'x' appears twice"));
}

TEST_F(SafetensorsTest, OtherFormatsAreNamed) {
  EXPECT_THAT(Open("PK\x03\x04 and so on"), IsDamaged("not a safetensors file"));
}

TEST_F(SafetensorsTest, ADamagedHeaderNeverPointsOutsideTheFile) {
  const std::string whole = Safetensors({CountingMatrix("a", 2), CountingMatrix("b", 3)});
  Random random(1);
  size_t refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes = whole;
    bytes[random.Below(bytes.size() - 80)] = "0129[]{},:\"-e\xff"[random.Below(15)];
    const auto file = ReadSafetensors(dir_.Write("m", bytes));
    refused += file.ok() ? 0 : 1;
    for (const StoredTensor& tensor : file.value_or(TensorFile()).tensors) {
      ASSERT_LE(tensor.offset + tensor.bytes, bytes.size()) << bytes;
    }
  }
  EXPECT_GT(refused, 1500);
}

TEST_F(SafetensorsTest, AnIndexJoinsTheTensorsThatItLists) {
  dir_.Write("1.safetensors", Safetensors({CountingMatrix("a", 2), CountingMatrix("unlisted")}));
  dir_.Write("sub/2.safetensors", Safetensors({CountingMatrix("b", 3, 1)}));
  const auto tensors = Must(OpenIndex(R"({"a":"1.safetensors","b":"sub/2.safetensors"})")).tensors;
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_THAT(DecodedRows(Must(TableSource::Create({"b", tensors[1]}, {}))),
              ElementsAre(Row{1}, Row{2}, Row{3}));
}

TEST_F(SafetensorsTest, ABadIndexIsRefused) {
  dir_.Write("1.safetensors", Safetensors({CountingMatrix("a")}));
  EXPECT_THAT(OpenIndex(R"({"b":"1.safetensors"})").status(), IsDamaged("'b' is not in"));
  EXPECT_THAT(OpenIndex(R"({"a":"2.safetensors"})").status(), IsError(Code::kNotFound, "2.safe"));
  EXPECT_THAT(OpenIndex("[]").status(), IsDamaged("weight_map"));
  for (const char* file : {R"("../x")", R"("x/../../x")", R"("/x")", R"("")", "7", R"("x\ny")",
                           R"("x\u001b")", R"("1.safetensors\u0000")"}) {
    EXPECT_THAT(OpenIndex(fmt::format(R"({{"a":{}}})", file)).status(), IsDamaged("folder"));
  }
}

}  // namespace
}  // namespace hotrow::test
