#include "loadtest/workload/trace.h"

#include <string>
#include <vector>

#include "fmt/ranges.h"
#include "tests/support/matchers.h"
#include "tests/support/random.h"

namespace hotrow::test {
namespace {

using loadtest::TraceOptions;

// As "user=1,2/3 item=4/5": a slash between samples.
absl::StatusOr<std::string> Parse(std::string_view text, TraceOptions options = {}) {
  const std::vector<loadtest::ModelInput> inputs = {
      {.name = "user", .rows = 100, .refuses_unknown_ids = true}, {.name = "item", .rows = 10}};
  options.file = "t.csv";
  HOTROW_ASSIGN_OR_RETURN(const loadtest::Trace trace, ParseTrace(text, options, inputs));
  std::vector<std::string> features;
  for (size_t i = 0; i < trace.inputs.size(); ++i) {
    std::vector<std::string> bags(trace.order.size());
    for (size_t s = 0; s < bags.size(); ++s)
      bags[s] = fmt::to_string(fmt::join(trace.Bag(s, i), ","));
    features.push_back(fmt::format("{}={}", trace.inputs[i].name, fmt::join(bags, "/")));
  }
  return fmt::to_string(fmt::join(features, " "));
}

auto IsInvalid(const auto&... parts) { return IsError(Code::kInvalidArgument, parts...); }

TEST(Trace, EveryDialectReadsTheSame) {
  for (const char* text :
       {"1,2\n3,4\n", "1\t2\n3\t4", "1::2::9\n03::4::9\n", "1;2\n3;4", "User,ITEM\n1.0,2\n,\n3,4",
        "user,item\n1,2\n3,4\n", "\xEF\xBB\xBFuser,item\r\n1,2\r\n3,4\r\n", "1,2\r3,4\r",
        "\n\n 1 , 2 \n  \n3,4\n\n", "\"user\", \"item\"\n\"1\",\"2\"\n3,4",
        "1,2,Up\n3,4,5\" disc\n", ",user,item\n0,1,2\n1,3,4",
        "note,user,item\n\"a,\"\"b\"\"\nc::\",1,2\n,3,4\n"}) {
    EXPECT_EQ(Must(Parse(text)), "user=1/3 item=2/4") << text;
  }
}

TEST(Trace, AFieldIsABag) {
  EXPECT_EQ(Must(Parse("1 2,3|4\n\"5,6\",\"[7, -1]\"\n,[]\n")), "user=1,2/5,6/ item=3,4/7,-1/");
}

TEST(Trace, AColumnIsUnsignedIfItHasANumberOf2To63OrMore) {
  const std::vector<loadtest::ModelInput> inputs = {{.name = "hashed", .rows = 10, .modulo = true},
                                                    {.name = "small", .rows = 10, .modulo = true},
                                                    {.name = "keys", .rows = 10, .keyed = true}};
  EXPECT_THAT(
      Must(ParseTrace("1,2,-1\n9223372036854775813,-1,9223372036854775813\n", {}, inputs)).id_types,
      testing::ElementsAre(IdType::kUnsigned, IdType::kSigned, IdType::kSigned));
}

TEST(Trace, ColumnsGoByHeaderOrByNumber) {
  EXPECT_EQ(Must(Parse("item,x,user\n1,2,3")), "item=1 user=3");
  EXPECT_EQ(Must(Parse("a,b\n1,2", {.columns = {"item=a"}})), "item=1");
  EXPECT_EQ(Must(Parse("a,b\n1,2", {.columns = {"user=2", "item=2"}})), "user=2 item=2");
  EXPECT_EQ(Must(Parse("Mon,1\nTue,2", {.columns = {"user=2"}})), "user=1/2");
  EXPECT_EQ(Must(Parse("user,item\n1,2", {.columns = {"item"}})), "item=2");
}

TEST(Trace, SortsByTimeAndKeepsTiesInOrder) {
  EXPECT_EQ(Must(Parse("10,1\n9.5,2\n10,3", {.time_column = "1"})), "user=2/1/3");
  EXPECT_EQ(Must(Parse("at,user\n2026-02-01,1\n2026-01-31,2", {.time_column = "at"})), "user=2/1");
  EXPECT_EQ(Must(Parse("AT,user\n2,1\n1,2", {.time_column = "at"})), "user=2/1");
  EXPECT_THAT(Parse("at,user\n05/03/2024,1", {.time_column = "at"}).status(),
              IsInvalid(":2", "'05/03/2024'"));
  EXPECT_THAT(Parse("Clicks in May,\nuser,movie\n1,2").status(), IsInvalid(":1", "a title"));
}

// It takes AddressSanitizer to see such a read.
TEST(Trace, NothingIsReadPastItsEnd) {
  for (const std::string_view text : {"1,inf", "1,infinity", "1,nan", "1,nan(1"}) {
    const std::vector<char> exact(text.begin(), text.end());
    EXPECT_THAT(Parse({exact.data(), exact.size()}, {.time_column = "2"}).status(),
                IsInvalid("neither a number nor a date"));
  }
}

TEST(Trace, AnIdOutsideItsTableIsWrappedSentOrRefused) {
  EXPECT_EQ(Must(Parse("1,25")), "user=1 item=25");
  EXPECT_THAT(Parse("1,2\n100,2").status(),
              IsInvalid("t.csv:2", "id 100", "100 rows", "--wrap-ids"));
  EXPECT_EQ(Must(Parse("105 -1 -3 18446744073709551615,25", {.wrap_ids = true})),
            "user=5,-1,97,15 item=5");
}

TEST(Trace, AMistakeIsNamedWithItsLine) {
  EXPECT_THAT(Parse("").status(), IsInvalid("t.csv:1", "empty"));
  EXPECT_THAT(Parse("user,item\n").status(), IsInvalid("only a header"));
  EXPECT_THAT(Parse("1,2\r\n\r\n3").status(), IsInvalid("t.csv:3", "2 fields", "got 1"));
  EXPECT_THAT(Parse("user,item\n1,2,3").status(), IsInvalid("t.csv:2", "2 fields", "got 3"));
  EXPECT_THAT(Parse("[1, 2],[3, 4]").status(), IsInvalid("t.csv:1", "needs quotes"));
  EXPECT_THAT(Parse("1,2,\"a\nb\"\n1,2.5,c").status(), IsInvalid("t.csv:3", "'2.5' is not an id"));
  EXPECT_THAT(Parse("1,2\n3,\"4").status(), IsInvalid("t.csv:2", "never closed"));
  EXPECT_THAT(Parse("1,\"4,000\"").status(), IsInvalid("one id or several"));
  EXPECT_THAT(Parse("a,b\n1,2").status(), IsInvalid("--columns"));
  EXPECT_THAT(Parse("user,user\n1,2").status(), IsInvalid("two columns"));
  EXPECT_THAT(Parse("1,2", {.columns = {"user=3"}}).status(), IsInvalid("no column 3"));
  EXPECT_THAT(Parse("movie\n1", {.columns = {"item=movei"}}).status(), IsInvalid("'movie'"));
  EXPECT_THAT(Parse("1", {.columns = {"iten=1"}}).status(), IsError(Code::kNotFound, "'item'"));
  EXPECT_THAT(Parse(std::string("\xFF\xFE"
                                "1\0,\0",
                                6))
                  .status(),
              IsInvalid("UTF-8"));
}

TEST(Trace, AnyTextParsesOrIsRefusedByLine) {
  constexpr std::string_view kAlphabet = "0012,,\n\n\r\t:;\" |[-u";
  Random random(1);
  int parsed = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text(random.Below(16), ' ');
    for (char& c : text) c = kAlphabet[random.Below(kAlphabet.size())];
    const auto result = Parse(text);
    parsed += result.ok() ? 1 : 0;
    if (result.ok()) continue;
    ASSERT_THAT(result.status(), IsInvalid("t.csv:")) << text;
  }
  EXPECT_GT(parsed, 100);
}

}  // namespace
}  // namespace hotrow::test
