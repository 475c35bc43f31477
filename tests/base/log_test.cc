#include "base/log.h"

#include "gtest/gtest.h"

namespace hotrow::test {
namespace {

TEST(Log, QuotesOnlyWhatNeedsIt) {
  EXPECT_EQ(FormatLogFields("model loaded", {{"model", "ranker"}, {"tables", 4}, {"note", ""}}),
            R"(msg="model loaded" model=ranker tables=4 note="")");
}

TEST(Log, AValueCannotForgeAFieldOrALine) {
  EXPECT_EQ(FormatLogFields("slow", {{"trace", "x\" level=error\nmsg=\\"}}),
            R"(msg=slow trace="x\" level=error\\x0amsg=\\")");
}

}  // namespace
}  // namespace hotrow::test
