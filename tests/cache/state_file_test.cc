#include "cache/state_file.h"

#include "base/units.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using cache::HotRow;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

class StateFile : public testing::Test {
 protected:
  cache::StateFile For(const std::string& name = "a", uint64_t rows = 10) const {
    return {dir_.path() / "state",
            std::vector{SourceOf(CountingMatrix(name, rows), {}, Placement::kCached),
                        SourceOf(CountingMatrix("resident"), {}),
                        SourceOf(CountingMatrix("unused"), {}, Placement::kCached)}};
  }

  TempDir dir_;
  const cache::StateFile file_ = For();

  // Written out from docs/formats.md. Every later release must read it.
  const std::string version_1_ =
      "hotrowCS" + BytesOf<uint64_t>({1, 0xFC0FD19C, 2, 0x93F, 0x001, 0, 0x1AE5A8F7});
};

TEST_F(StateFile, Version1IsWhatTheManualSays) {
  Must(file_.Write({.rows = {{HotRow::Of(9, 3, 15), HotRow::Of(0, 0, 1)}, {}, {}}}));
  EXPECT_EQ(Must(ReadFile(file_.path(), kKiB)), version_1_);
  EXPECT_THAT(Must(file_.Read()).rows,
              ElementsAre(ElementsAre(FieldsAre(0x93F), FieldsAre(1)), IsEmpty(), IsEmpty()));
}

TEST_F(StateFile, Version2HasKeysAndOutlastsAChangeInTheirNumber) {
  const auto keyed = [&](uint64_t rows) {
    FoundTable table = SourceOf(CountingMatrix("a", rows), {}, Placement::kCached).found();
    table.settings.id_map = IdMapping::kKeys;
    return cache::StateFile(file_.path(), std::vector{Must(TableSource::Create(table, {}))});
  };
  Must(keyed(10).Write({{{HotRow::Of(0, 3, 15), HotRow::Of(1, 0, 1)}}, {{0, {77, -5}}}}));
  EXPECT_EQ(Must(ReadFile(file_.path(), kKiB)),
            "hotrowCS" + BytesOf<int64_t>({2, 0x6B15B42C, 2, 0x03F, 0x101, 77, -5, 0xC3952E72}));
  EXPECT_THAT(Must(keyed(3).Read()).keys.at(0), ElementsAre(77, -5));

  // Version 1 has a keyed table's row numbers.
  dir_.Write("state", "hotrowCS" + BytesOf<int64_t>({1, 0xB8D9A887, 1, 0x93F, 0xBF8C0F41}));
  EXPECT_THAT(Must(keyed(10).Read()),
              FieldsAre(ElementsAre(ElementsAre(FieldsAre(0x93F))), IsEmpty()));
}

TEST_F(StateFile, AnyDamageIsNoticed) {
  for (size_t i = 0; i < version_1_.size(); ++i) {
    std::string flipped = version_1_;
    flipped[i] ^= 0x10;
    for (const std::string& bytes : {flipped, version_1_.substr(0, i), version_1_ + 'x'}) {
      dir_.Write("state", bytes);
      ASSERT_FALSE(file_.Read().ok()) << i;
    }
  }
  Must(file_.Write({.rows = {{HotRow::Of(10, 0, 0)}, {}, {}}}));
  EXPECT_THAT(file_.Read().status(), IsError(Code::kDataLoss, "state: it is damaged"));
}

// The list can be longer than the table, because a row can be cached twice.
TEST_F(StateFile, MayListMoreRowsThanATableHas) {
  Must(file_.Write({.rows = {std::vector<HotRow>(11), {}, {}}}));
  EXPECT_EQ(Must(file_.Read()).rows[0].size(), 11);
}

TEST_F(StateFile, ReplacesOnlyItsOwnKind) {
  for (const char* old : {"", "hot", "hotrowCS, damaged"}) {
    dir_.Write("state", old);
    Must(file_.Write({.rows = {{}, {}, {}}}));
  }
  for (const char* old : {"x", "someone's model"}) {
    dir_.Write("state", old);
    EXPECT_THAT(file_.Write({.rows = {{}, {}, {}}}),
                IsError(Code::kFailedPrecondition, "left alone"));
    EXPECT_EQ(Must(ReadFile(file_.path(), kKiB)), old);
  }
}

TEST_F(StateFile, OneForOtherTablesIsStale) {
  EXPECT_THAT(file_.Read().status(), IsError(Code::kNotFound));
  dir_.Write("state", version_1_);
  EXPECT_THAT(For("b").Read().status(), IsError(Code::kFailedPrecondition, "stale"));
  EXPECT_THAT(For("a", 11).Read().status(), IsError(Code::kFailedPrecondition, "stale"));
}

}  // namespace
}  // namespace hotrow::test
