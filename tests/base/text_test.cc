#include "base/text.h"

#include <array>

#include "base/enum_names.h"
#include "base/log.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

TEST(Text, PrintableKeepsUtf8AndEscapesTheRest) {
  EXPECT_EQ(Printable("caf\xc3\xa9 \xf0\x9f\x8e\xac"), "caf\xc3\xa9 \xf0\x9f\x8e\xac");
  EXPECT_EQ(Printable("a\nb\x1b[2J\x7f"), R"(a\x0ab\x1b[2J\x7f)");
  EXPECT_EQ(Printable("\xff\xc3"), R"(\xff\xc3)");
  EXPECT_EQ(Printable("\xc0\x8a"), R"(\xc0\x8a)");          // An overlong newline.
  EXPECT_EQ(Printable("\xc2\x9b"), R"(\xc2\x9b)");          // A C1 control.
  EXPECT_EQ(Printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");  // A surrogate.
}

TEST(Text, QuoteBoundsItsLength) {
  EXPECT_EQ(Quote("x"), "'x'");
  EXPECT_EQ(Quote(std::string(100'000, 'x')), "'" + std::string(160, 'x') + "...'");
}

TEST(Text, SuggestsTheNearestWord) {
  const std::array<std::string_view, 3> words = {"pooling", "precision", "placement"};
  EXPECT_EQ(Suggest("Presicion", words),
            "did you mean 'precision'? (one of: pooling, precision, placement)");
  EXPECT_EQ(Suggest("x", {}), "there are none");
}

TEST(Text, SplitKeepsEmptyParts) {
  EXPECT_THAT(Split("a,,b,", ','), ElementsAre("a", "", "b", ""));
}

TEST(Text, EnumsParseInAnyCase) {
  EXPECT_EQ(Must(ParseEnum<LogLevel>("WARNING")), LogLevel::kWarning);
  EXPECT_THAT(ParseEnum<LogLevel>("eror").status(),
              IsError(Code::kInvalidArgument, "'eror'", "did you mean 'error'?"));
}

TEST(Text, AShellWordIsQuotedOnlyIfItMustBe) {
  EXPECT_EQ(ShellWord("a/b-1.yaml"), "a/b-1.yaml");
  EXPECT_EQ(ShellWord("it's $HOME"), R"('it'\''s $HOME')");
  EXPECT_EQ(ShellWord(""), "''");
}

}  // namespace
}  // namespace hotrow::test
