#include "tables/formats/packed.h"

#include <cmath>

#include "base/text.h"
#include "base/units.h"
#include "fmt/ranges.h"
#include "tables/formats/checkpoint.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

class PackedFile : public testing::Test {
 protected:
  // A file of version 1, written out from docs/formats.md, which every later release must read.
  // `from` is replaced by `to` in its header.
  absl::StatusOr<Checkpoint> Version1(const std::string& from = "", const std::string& to = "") {
    std::string header =
        R"({"__metadata__":{"hotrow.format":"1","hotrow.tables":"[{'name':'item','source':'w',)"
        R"('precision':'int4','dim':3,'features':['a','b'],'pooling':'mean','weights':'ignored',)"
        R"('unknown_ids':'zero','placement':'cached'}]"},)"
        R"("item.rows":{"dtype":"U8","shape":[1,8],"data_offsets":[0,8]}})";
    header.replace(header.find(from), from.size(), to);
    header = fmt::to_string(fmt::join(Split(header, '\''), R"(\")"));
    const std::vector<uint8_t> row = {0x31, 0x02, 0, 0, 0x00, 0x40, 0x00, 0xBC};  // 2 * code - 1
    return Checkpoint::Open(
        dir_.Write("v1", BytesOf<uint64_t>({header.size()}) + header + BytesOf(row)));
  }

  static std::vector<std::byte> RowsOf(const TableSource& table) {
    std::vector<std::byte> bytes(table.bytes());
    Must(table.Read({0, table.rows()}, bytes.data()));
    return bytes;
  }

  TempDir dir_;
};

TEST_F(PackedFile, Version1Opens) {
  const Checkpoint checkpoint = Must(Version1());
  const FoundTable found = Must(checkpoint.FindTable("item"));
  EXPECT_THAT(found.settings, FieldsAre(ElementsAre("a", "b"), Pooling::kMean, Weights::kIgnored,
                                        UnknownIds::kZero, Placement::kCached, Sharding::kAuto,
                                        std::nullopt, IdMapping::kNone, std::nullopt));
  const TableSource table = Must(TableSource::Create(found, {}));
  EXPECT_FALSE(table.needs_converting());
  EXPECT_THAT(DecodedRows(table), ElementsAre(ElementsAre(1, 3, 5)));
  EXPECT_THAT(DecodedRows(Must(TableSource::Create(found, Precision::kFp16))),
              ElementsAre(ElementsAre(1, 3, 5)));
  EXPECT_EQ(Must(checkpoint.FindTensor("w")).name, "item");
}

TEST_F(PackedFile, AnUnknownVersionIsRefusedByName) {
  EXPECT_THAT(Version1(R"("1")", R"("27")").status(),
              IsError(Code::kFailedPrecondition, "v1: ", "format version '27'", "reads version 1"));
}

TEST_F(PackedFile, MetadataThatLiesIsRefused) {
  for (const auto& [from, to, message] :
       {std::tuple("'dim':3", "'dim':30", "not rows of 32 bytes"),
        {"'dim':3", "'dim':0", "'dim'"},
        {"'dim':3", "'dim':-3", "'dim'"},
        {"'dim':3", "'dim':4294967299", "'dim'"},
        {"'dim':3", "'dim':3,'rotation':'left'", "unknown setting 'rotation'"},
        {"int4", "int3", "precision: unknown value 'int3'"},
        {"'pooling':'mean',", "", "'pooling'"},
        {"['a','b']", "[1]", "'features'"},
        {"'name':'item'", "'name':'other'", "no tensor 'other.rows'"},
        {"U8", "I8", "not rows of 8 bytes"},
        {"[{", "[7,{", "hotrow.tables[0]"},
        {"[{", "{", "not a list of tables"}}) {
    const absl::Status status = Version1(from, to).status();
    EXPECT_THAT(status, IsError(status.code(), message)) << to;
  }
}

TEST_F(PackedFile, KeepsTheOrderTheSettingsAndEveryBitAndAlignsTheRows) {
  Random random(1);
  std::vector<TableSource> tables;
  for (int i = 30; i > 0; --i) {
    const TestTensor tensor =
        RandomMatrix("same", random.Between(1, 9), random.Between(1, 70), random);
    const TableSettings settings{{"f", "\"é\""},
                                 random.Any<Pooling>(),
                                 random.Any<Weights>(),
                                 random.Any<UnknownIds>(),
                                 random.Any<Placement>(),
                                 random.Any<Sharding>(),
                                 random.Pick<std::optional<double>>({std::nullopt, 0, 2.5})};
    tables.push_back(Must(TableSource::Create(
        {std::to_string(i), SourceOf(tensor, {}).tensor(), settings}, random.Any<Precision>())));
  }
  const std::vector<TableSource> packed = Packed(Packed(tables), dir_.path() / "p");
  const Checkpoint checkpoint = Must(Checkpoint::Open(dir_.path() / "p"));
  ASSERT_EQ(packed.size(), tables.size());
  for (size_t i = 0; i < tables.size(); ++i) {
    EXPECT_TRUE(packed[i].settings() == tables[i].settings());
    EXPECT_EQ(RowsOf(packed[i]), RowsOf(tables[i]));
    EXPECT_EQ(Must(checkpoint.FindTensor("same", tables[i].name())).name, tables[i].name());
    EXPECT_GE(std::countr_zero(packed[i].tensor().offset),
              std::countr_zero(packed[i].format().stride()));
  }
}

TEST_F(PackedFile, AFailureLeavesTheFolderAsItWas) {
  const auto path = dir_.Write("p", "before");
  const std::vector table = {SourceOf(Matrix("t", 1, {1, NAN}), Precision::kInt8)};
  EXPECT_THAT(WritePacked(path, table, {}), IsError(Code::kInvalidArgument, "row 1"));
  EXPECT_EQ(Must(ReadFile(path, kKiB)), "before");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir_.path()), {}), 1);
}

}  // namespace
}  // namespace hotrow::test
