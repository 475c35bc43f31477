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
absl::StatusOr<std::string> Parse(std::string_view text, TraceOptions options = {},
                                  const std::vector<loadtest::ModelInput>& inputs = {
                                      {.name = "user", .rows = 100, .refuses_unknown_ids = true},
                                      {.name = "item", .rows = 10}}) {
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
        "user;item;price, EUR\n1;2;3,5\n3;4;5", "1;2;Heat, The\n3;4;Up", "1,2,a;b;c;d\n3,4,e",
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
  EXPECT_EQ(Must(Parse("2026-01-02 10:00,1\n2026-01-02 9:30,2\n2026-01-02T09:05,3\n2026-01-02,4",
                       {.time_column = "1"})),
            "user=4/3/2/1");
  EXPECT_THAT(Parse("2026-01-02 1:00 PM,1", {.time_column = "1"}).status(), IsInvalid(":1", "PM"));
  EXPECT_EQ(Must(Parse("AT,user\n2,1\n1,2", {.time_column = "at"})), "user=2/1");
  EXPECT_THAT(Parse("at,user\n05/03/2024,1", {.time_column = "at"}).status(),
              IsInvalid(":2", "'05/03/2024'"));
  EXPECT_THAT(Parse("Clicks in May,\nuser,movie\n1,2").status(), IsInvalid(":1", "a title"));
}

// Features named t0, t1 and so on, which take any id.
std::vector<loadtest::ModelInput> KeyedInputs(size_t count) {
  std::vector<loadtest::ModelInput> inputs(count, {.rows = 1, .keyed = true});
  for (size_t i = 0; i < count; ++i) inputs[i].name = fmt::format("t{}", i);
  return inputs;
}

// A line of Criteo's log, whose 26 ids are `first_id` and then `other_ids`.
std::string CriteoLine(std::string_view label, std::string_view first_id,
                       std::string_view other_ids) {
  return fmt::format("{}\t1\t\t-1\t{}\t{}\t{}\n", label, fmt::join(std::vector(10, 7), "\t"),
                     first_id, fmt::join(std::vector(25, other_ids), "\t"));
}

std::string CriteoLog() {
  return CriteoLine("0", "a73ee510", "fb936136") + CriteoLine("1", "00000010", "") +
         CriteoLine("0", "000001e5", "68fd1e64");
}

TEST(Trace, CriteosLogIsReadByItsHexColumns) {
  std::string expected = "t0=2805916944/16/485";
  for (int i = 1; i < 26; ++i) expected += fmt::format(" t{}=4220739894//1761418852", i);
  std::string header = "label";
  for (int i = 1; i < 40; ++i)
    header += fmt::format("\t{}{}", i < 14 ? 'I' : 'C', i < 14 ? i : i - 13);
  const auto read = [](const std::string& text, const TraceOptions& options) {
    return Must(Parse(text, options, KeyedInputs(26)));
  };
  const std::string headed = header + "\n" + CriteoLog();
  EXPECT_EQ(read(CriteoLog(), {.hex_columns = {"15-40"}}), expected);
  EXPECT_EQ(read(CriteoLog(), {.columns = {"15", "16-40"}, .hex_columns = {"15-40"}}), expected);
  EXPECT_EQ(read(headed, {.columns = {"15-40"}, .hex_columns = {"15-40"}}), expected);
  EXPECT_EQ(read(headed, {.columns = {"C1-C26"}, .hex_columns = {"C1-C26"}}), expected);
  EXPECT_THAT(
      Parse(headed + headed, {.columns = {"15-40"}, .hex_columns = {"15-40"}}, KeyedInputs(26))
          .status(),
      IsInvalid("t.csv:5", "repeats the header"));
  EXPECT_EQ(read(CriteoLog(), {.columns = {"t3=15"}, .hex_columns = {"15"}}),
            "t3=2805916944/16/485");
  EXPECT_EQ(read(CriteoLine("n/a", "a73ee510", ""), {.columns = {"t0=15"}, .hex_columns = {"15"}}),
            "t0=2805916944");
}

TEST(Trace, CriteosLabelAndCountsAreNeverTakenForIds) {
  for (const size_t features : {1, 4, 14, 26, 39, 40, 50}) {
    EXPECT_THAT(Parse(CriteoLog(), {}, KeyedInputs(features)).status(),
                IsInvalid("t.csv:1", "--hex 15-40"))
        << features;
    EXPECT_THAT(Parse(CriteoLine("1", "3", "4"), {}, KeyedInputs(features)).status(),
                IsInvalid("t.csv:1", "--columns 15-40"))
        << features;
    const auto with_flag = Parse(CriteoLog(), {.hex_columns = {"15-40"}}, KeyedInputs(features));
    if (features <= 26) {
      EXPECT_THAT(Must(with_flag), testing::StartsWith("t0=2805916944/16/485"));
    } else {
      EXPECT_THAT(with_flag.status(), IsInvalid("t.csv:1", "--columns")) << features;
    }
  }
}

TEST(Trace, AHexColumnIsHexThroughout) {
  const auto read = [](std::string_view text, std::string hex = "1-2") {
    return Parse(text, {.hex_columns = {std::move(hex)}}, KeyedInputs(2));
  };
  EXPECT_EQ(Must(read("10,1e5\n0xFF|-1,10.0\n")), "t0=16/255,-1 t1=485/16");
  EXPECT_EQ(Must(read("10,10\n", "2")), "t0=10 t1=16");
  EXPECT_EQ(Must(read("ff,a\n10,b\n")), "t0=255/16 t1=10/11");
  EXPECT_EQ(Must(read("t1,t0\na,10\n", "t1")), "t1=10 t0=10");
  EXPECT_THAT(read("C1,C2\n68fd1e64,0\n").status(), IsInvalid("t.csv:1", "heading or a hex id"));
  for (const char* bad : {"1,1\n1,fg", "1,1\n1,-2", "1,1\n1,0x", "1,1\n1,10000000000000000"})
    EXPECT_THAT(read(bad).status(), IsInvalid("t.csv:2", "not a hex id")) << bad;
  EXPECT_THAT(read("1,1", "2-1").status(), IsInvalid("--hex", "backwards"));
  EXPECT_THAT(read("1,1", "1-3").status(), IsInvalid("--hex", "no column 3"));

  const loadtest::Trace wide =
      Must(ParseTrace("ffffffffffffffff", {.hex_columns = {"1"}}, KeyedInputs(1)));
  EXPECT_THAT(wide.ids, testing::ElementsAre(-1));
  EXPECT_THAT(wide.id_types, testing::ElementsAre(IdType::kUnsigned));
}

TEST(Trace, AHexLetterAnywhereNamesTheFlag) {
  EXPECT_THAT(Parse("12345678,1\n1e5,1").status(), IsInvalid("t.csv:2", "'1e5'", "--hex 1"));
  EXPECT_THAT(Parse("deadbeef\n12", {.columns = {"item=1"}}).status(), IsInvalid(":1", "--hex 1"));
  EXPECT_THAT(Parse("5,ab\n6,12", {.columns = {"item=2"}}).status(), IsInvalid(":1", "--hex 2"));
  std::string late;
  for (int i = 0; i < 2000; ++i) late += "1,2\n";
  EXPECT_THAT(Parse(late + "1,2f").status(), IsInvalid("t.csv:2001", "--hex 2"));
}

TEST(Trace, AListGivesEachFeatureAColumn) {
  EXPECT_EQ(Must(Parse("1,2,3", {.columns = {"2-3"}})), "user=2 item=3");
  EXPECT_EQ(Must(Parse("u-id,i-id\n1,2", {.columns = {"u-id-i-id"}})), "user=1 item=2");
  EXPECT_THAT(Parse("1,2,3", {.columns = {"1-3"}}).status(), IsInvalid("3 columns for 2 features"));
  EXPECT_THAT(Parse("1,2", {.columns = {"user=1-2"}}).status(), IsInvalid("several columns"));
  EXPECT_THAT(Parse("item,uid\n1,2", {.columns = {"item", "uid"}}).status(),
              IsInvalid("feature 'user' the column headed 'item'"));
}

TEST(Trace, NumberedFeaturesTakeListedColumnsInTheOrderOfTheirNumbers) {
  const std::vector<loadtest::ModelInput> inputs = {
      {.name = "C1", .rows = 9}, {.name = "C10", .rows = 9}, {.name = "C2", .rows = 9}};
  EXPECT_EQ(Must(Parse("1,2,3", {.hex_columns = {"1-3"}}, inputs)), "C1=1 C2=2 C10=3");
  EXPECT_EQ(Must(Parse("1,2,3", {.columns = {"1-3"}}, inputs)), "C1=1 C2=2 C10=3");
  EXPECT_EQ(Must(Parse("1,2,3", {.columns = {"1-3"}, .has_feature_order = true}, inputs)),
            "C1=1 C10=2 C2=3");
}

TEST(Trace, AHeaderThatCouldBeASampleIsRefused) {
  EXPECT_THAT(Parse(",0,1\n0,7,8").status(), IsInvalid("t.csv:1", "pandas"));
  EXPECT_THAT(Parse("C1,C2\n1a,2b", {.hex_columns = {"1-2"}}, KeyedInputs(2)).status(),
              IsInvalid("t.csv:1", "heading or a hex id"));
}

TEST(Trace, AStrayQuoteSwallowsNoRecords) {
  for (const char* text : {"1,2,\"red\n3,4,x\n5,6,27\" screen", "1\t2\t\"red\n5\t6\t27\""})
    EXPECT_THAT(Parse(text).status(), IsInvalid("t.csv:1", "never closed")) << text;
}

TEST(Trace, TotalsAreFoundNearEitherEnd) {
  std::string samples;
  for (int i = 0; i < 20; ++i) samples += "Mon,1,2\n";
  const auto read = [](const std::string& text) {
    return Parse("day,user,item\n" + text).status();
  };
  EXPECT_THAT(read("Total,20,40\n" + samples), IsInvalid("t.csv:2:", "'Total'"));
  for (const char* end : {"Average,1,2\nMax,1,2", "All,20,40\nMedian,1,2", "Total Result,1,1"})
    EXPECT_THAT(read(samples + end), IsInvalid("t.csv:22:")) << end;
}

TEST(Trace, TotalsAndNotesAreRefusedByLine) {
  for (const char* text :
       {"day,user,item\nMon,1,2\nTue,3,4\nTotal,4,6\n",
        "day,user,item\nMon,1,2\nTue,3,4\nAVERAGE:,2,3",
        "day,user,item\nMon,1,2\nTue,3,4\nTotal (2 rows),2,2",
        "user,item,x\n1,2,\n3,4,\n4,6,Grand Total",
        "day,user,item\nMon,1,2\nTue,3,4\nSubtotal,4,6\nWed,1,1",
        "day,user,item\nMon,1,2\nTue,3,4\n,4,6",
        "n,user,item\n1,1,2\n2,3,4\nYhteensä,9,9\nKeskiarvo,2,3", "user,item\n1,2\n3,4\nTotal,6",
        "day,user,item\n2026-01-01,1,2\n2026-01-02,3,4\nAll,2,2", "1,2\n3,4\n5,6\n9,12",
        "day,user,item\nMon,1,2\nTue,3,4\nExported by Ann,,"}) {
    EXPECT_THAT(Parse(text).status(), IsInvalid("t.csv:4")) << text;
  }
  EXPECT_THAT(Parse("user,item,stay\n,,(s)\n1,2,3\n1,2,3").status(), IsInvalid("t.csv:2", "'(s)'"));
  EXPECT_THAT(Parse("user,item,stay\n,,-\n1,2,3\n1,2,3").status(), IsInvalid("t.csv:2", "'-'"));
  const TraceOptions hex{.hex_columns = {"15-40"}};
  EXPECT_THAT(Parse(CriteoLog() + CriteoLine("Total", "", ""), hex, KeyedInputs(26)).status(),
              IsInvalid("t.csv:4", "'Total'"));
  EXPECT_THAT(Parse(CriteoLine("Clicks", "", "") + CriteoLog(), hex, KeyedInputs(26)).status(),
              IsInvalid("t.csv:1", "'Clicks'"));
}

TEST(Trace, SamplesThatOnlyResembleTotalsAreKept) {
  for (const char* text :
       {"x,user,item\na,1,1\nb,2,2\nc,3,3", "x,user,item\nUp,1,1\nJaws,2,2\nTotal Recall,3,3",
        "x,user,item\nUp,1,1\nJaws,2,2\nThe Count,3,3", "x,user,item\nUp,1,1\nIt,2,2\nSum 41,3,3",
        "x,user,item\n1,1,1\n2,2,2\nNaN,3,3", "x,user,item\nsum,1,1\nmax,2,2\nmin,3,3",
        "x,user,item\n12345678,1,1\n00000001,2,2\nabcdefab,3,3", "1,1\n2,2\n3,3"}) {
    EXPECT_EQ(Must(Parse(text)), "user=1/2/3 item=1/2/3") << text;
  }
  EXPECT_EQ(Must(Parse("name,user\nAnn,1\nBo,\nCy,2\nDi,", {.columns = {"user"}})), "user=1//2/");
}

TEST(Trace, ADecimalCommaNeverMakesTwoIds) {
  for (const char* text : {"\n1,0;2,0", "user;item\n1,0;2,0", "user;item\n1;2,5", "1\t2\n1,00\t2",
                           "user,item\n\"1,0\",\"2,0\"", "1 2;3\n-1,0;3", "1;2\n1,0;2\n1 23,0;4"}) {
    EXPECT_THAT(Parse(text).status(), IsInvalid("t.csv:2", "decimal comma")) << text;
  }
  EXPECT_EQ(Must(Parse("1;2;4,5\n3;4;1,0")), "user=1/3 item=2/4");
  EXPECT_EQ(Must(Parse("1,0\t[2,0]\n1,2,3\t4")), "user=1,0/1,2,3 item=2,0/4");
}

TEST(Trace, AHeadingThatMatchesNoFeatureDropsNone) {
  for (const char* text : {"user,itme\n1,2", "user,item_id\n1,2", "user,\n1,2"})
    EXPECT_THAT(Parse(text).status(),
                IsInvalid("t.csv:1", "'item' has no column", "--columns user"));
  EXPECT_EQ(Must(Parse("user,\n1,")), "user=1");
  EXPECT_EQ(Must(Parse("user,rating\n1,2", {.columns = {"user"}})), "user=1");
  EXPECT_EQ(Must(Parse("t0,rating\n1,2", {}, KeyedInputs(1))), "t0=1");
  EXPECT_EQ(Must(Parse("t0,rating\n1,2", {}, {KeyedInputs(1)[0], {.name = "t1", .unused = true}})),
            "t0=1");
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
  constexpr std::string_view kAlphabet = "0012,,\n\n\r\t:;\" |[-ua";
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
