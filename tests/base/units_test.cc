#include "base/units.h"

#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;

TEST(Units, SizesParseAsPeopleWriteThem) {
  EXPECT_EQ(Must(ParseSize("4096")), 4096);
  EXPECT_EQ(Must(ParseSize("256MiB")), 256 << 20);
  EXPECT_EQ(Must(ParseSize(" 1.5 gib ")), 3 << 29);
  EXPECT_EQ(Must(ParseSize("2 GB")), 2'000'000'000);
  EXPECT_EQ(Must(ParseSize("1Gi")), 1 << 30);
  EXPECT_EQ(Must(ParseSize("0.5Mi")), 1 << 19);
  EXPECT_EQ(Must(ParseSize("2G")), 2'000'000'000);
}

TEST(Units, DurationsNeedAUnitUnlessZero) {
  EXPECT_EQ(Must(ParseDuration("0")), Duration::zero());
  EXPECT_EQ(Must(ParseDuration("250us")), 250us);
  EXPECT_EQ(Must(ParseDuration("1.5 s")), 1500ms);
  EXPECT_EQ(Must(ParseDuration("1m30s")), 90s);
  EXPECT_EQ(Must(ParseDuration(" 1H 5 MS ")), 1h + 5ms);
  EXPECT_THAT(ParseDuration("50").status(), IsError(Code::kInvalidArgument, "'50'", "50ms"));
}

TEST(Units, NonsenseAndOverflowAreRefused) {
  for (const char* text :
       {"", "-1", "MiB", "1.2.3", "1,5GB", "512m", "2g", "nan", "99999999999TiB"}) {
    EXPECT_FALSE(ParseSize(text).ok()) << text;
  }
  for (const char* text : {"", "-1s", "inf", "1 5s", "5 m s", "1m30", "s", "9999999999h"}) {
    EXPECT_FALSE(ParseDuration(text).ok()) << text;
  }
}

TEST(Units, FormatsThreeDigits) {
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(1536), "1.50 KiB");
  EXPECT_EQ(FormatSize(256 * kMiB), "256 MiB");
  EXPECT_EQ(FormatDuration(12'340us), "12.3 ms");
}

}  // namespace
}  // namespace hotrow::test
