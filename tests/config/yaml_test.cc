// Configs as people and their tools write them.

#include "config/config.h"
#include "fmt/ranges.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

// The first table is on the fourth line.
std::string ConfigWithTables(const std::string& lines) {
  return "models:\n- name: m\n  tables:\n" + lines;
}

std::vector<TableOptions> TablesIn(const std::string& lines) {
  return Must(ParseConfig(ConfigWithTables(lines), "c.yaml")).models.at(0).tables;
}

void ExpectRefused(const std::string& text, const auto&... parts) {
  EXPECT_THAT(ParseConfig(text, "c.yaml").status(), IsError(Code::kInvalidArgument, parts...))
      << text;
}

TEST(Yaml, LinesMayEndInAnyWay) {
  const std::vector<std::string> lines = {
      "# A comment", "threads: 3  # Another", "models:", "  - name: m",
      "    tables:", "      - name: t",       ""};
  for (const char* end : {"\n", "\r\n", "\r", "\u0085", "\u2028"}) {
    const Config config = Must(ParseConfig(fmt::to_string(fmt::join(lines, end)), "c.yaml"));
    EXPECT_EQ(config.threads, 3);
    EXPECT_EQ(config.models.at(0).tables.at(0).origin, "c.yaml:6");
  }
  EXPECT_EQ(Must(ParseConfig("device: cpu\n# A comment\rthreads: 3\r\n", "c.yaml")).threads, 3);
  EXPECT_EQ(Must(ParseConfig("threads: 3\n# It was\u2028threads: 4\n", "c.yaml")).threads, 3);
}

TEST(Yaml, ReadsUtf16AsWindowsSavesIt) {
  std::string text = "\xff\xfe";
  for (const char letter : std::string("# A comment\r\nthreads: 3\r\n")) text += {letter, '\0'};
  EXPECT_EQ(Must(ParseConfig(text, "c.yaml")).threads, 3);
}

TEST(Yaml, StrayTabsAndTheBytesOfCommentsDoNotMatter) {
  const auto tables =
      TablesIn("\t\n\t# caf\xe9\n  -\tname:\t'a'\t# \x93x\x94\n \t \n  - name: b\t\n\t");
  ASSERT_EQ(tables.size(), 2);
  EXPECT_EQ(tables[0].name, "a");
  EXPECT_EQ(tables[1].name, "b");
  EXPECT_EQ(TablesIn("  - name: 'a #\xc3\xa9'")[0].name, "a #\xc3\xa9");
  ExpectRefused(ConfigWithTables("  - name: caf\xe9\n"), "c.yaml:4", "UTF-8");
  ExpectRefused(ConfigWithTables("  - name: 'a #\xe9'\n"), "c.yaml:4");
}

TEST(Yaml, ReadsWhatLibyamlAloneWouldRefuse) {
  const auto tables = TablesIn(
      "  - {name: \"it\\'s\", precision: &item.precision int8, features: [\n\ta,\n\tb\n\t]}\n"
      "  - {name: b, precision: *item.precision}\n");
  ASSERT_EQ(tables.size(), 2);
  EXPECT_EQ(tables[0].name, "it's");
  EXPECT_THAT(tables[0].settings.features, testing::ElementsAre("a", "b"));
  EXPECT_EQ(tables[1].precision, Precision::kInt8);
  EXPECT_EQ(
      Must(ParseConfig("\xef\xbb\xbf# caf\xe9\n{limits:, threads: 3, scoring:}", "c")).threads, 3);
}

TEST(Yaml, SyntaxWithinAScalarIsItsText) {
  for (const std::string name : {"a *b.c", "a#b", "it's &a.b", "a:}", "a [b", "a\\'b"}) {
    for (const char* form : {"{}", "\n      {}", ">- # A comment\n      {}", "&x.y {} # It's"}) {
      const auto tables =
          TablesIn("  - name: " + fmt::format(fmt::runtime(form), name) + "\n  - name: 'b # c'");
      EXPECT_EQ(tables.at(0).name, name);
      EXPECT_EQ(tables.at(1).name, "b # c");
    }
  }
  EXPECT_EQ(TablesIn("  - name: >-\n      'a\n      # *b.c\n")[0].name, "'a # *b.c");
  EXPECT_EQ(TablesIn("  - {\"name\":\"a\\\" #, *b.c:}\"}")[0].name, "a\" #, *b.c:}");
}

TEST(Yaml, AnUnclosedQuoteIsRefusedAtItsLine) {
  for (const char* lines : {
           "  - name: \"a\n  - name: b\n",
           "  - name: 'a",
           "  - name: \"a\n  - name: \"b\"\n",
           "  - name: \"a\n  - name: b\"\n",
           "  - name: 'a\n    # The user's\n  - name: b\n",
           "  - {name: \"a}\n  - {name: b\"}\n",
           "  - {name: a, features: [\"x,\n      y\"]}\n",
           "  - name: \"a\n  - name: C:\\data\n",
           "  - name: \"a\r  - name: b\"\r",
       }) {
    ExpectRefused(ConfigWithTables(lines), "c.yaml:4:", "quote is not closed");
  }
  ExpectRefused("models:\n- name: m\n  checkpoint: 'a\n  precision: int8'\n", "c.yaml:3:", "quote");
}

TEST(Yaml, ANameDoesNotSwallowTheNextLine) {
  ExpectRefused(ConfigWithTables("  - name: a\n    features:\n    - x\n      - y\n"),
                "c.yaml:6:", "runs on");
  ExpectRefused(ConfigWithTables("  - name: a\n    features: [x\n      y]\n"),
                "c.yaml:5:", "runs on");
  ExpectRefused(ConfigWithTables("  - {name: a, features: [x\n  - {name: b}\n"), "line 4");
}

TEST(Yaml, ALongLineDoesNotSwallowTheNextEither) {
  const std::string name(80, 'a');
  for (const std::string& lines : {
           "  - {name: " + name + ", features: ['x]}\n  # More\n  - {name: b, features: [y']}\n",
           "  - name: '" + name + "\n  # More\n  - name: b  # The users'\n",
       }) {
    ExpectRefused(ConfigWithTables(lines), "c.yaml:4:", "quote is not closed");
  }
  ExpectRefused(ConfigWithTables("  - name: a\n    features: [" + name + "\n      y]\n"),
                "c.yaml:5:", "runs on");
}

TEST(Yaml, AnotherProgramsTagIsRefused) {
  ExpectRefused(ConfigWithTables("  - name: !env TABLE\n"), "c.yaml:4:", "'!env' is a tag");
  ExpectRefused(ConfigWithTables("  - !include {name: a}\n"), "c.yaml:4:", "'!include' is a tag");
}

TEST(Yaml, ALongValueMayBeWrapped) {
  const std::string start(80, 'a');
  EXPECT_EQ(TablesIn("  - name: " + start + "\n      b\n")[0].name, start + " b");
  EXPECT_EQ(TablesIn("  - name: '" + start + ":\n      b, c'\n")[0].name, start + ": b, c");
  ExpectRefused(ConfigWithTables("  - name: '" + start + "\n  - name: b'\n"), "c.yaml:4:", "quote");
  EXPECT_EQ(TablesIn("  - name: \"a\\\n      b\"\n")[0].name, "ab");
  EXPECT_EQ(TablesIn("  - name: >-\n      a\n      b\n")[0].name, "a b");
  const Config config = Must(ParseConfig("models:\n- name: m\n  checkpoint: '/my\n    m'", "c"));
  EXPECT_EQ(config.models[0].checkpoint, "/my m");
}

TEST(Yaml, AMapsOwnKeysWinOverMergedOnesAndEarlierSourcesOverLater) {
  const auto tables = TablesIn(R"(
  - &a {name: a, precision: int4, pooling: mean}
  - &b {name: b, precision: int8, weights: required}
  - {Name: c, <<: [*a, *b]}
  - &d
    <<: *b
    name: d
    precision: fp16
  - {<<: [*d, {pooling: none}], name: e}
)");
  ASSERT_EQ(tables.size(), 5);
  const auto settings = [&](size_t i) {
    const TableOptions& table = tables[i];
    return std::tuple(table.name, table.precision, table.settings.pooling, table.settings.weights);
  };
  using testing::FieldsAre;
  EXPECT_THAT(settings(2), FieldsAre("c", Precision::kInt4, Pooling::kMean, Weights::kRequired));
  EXPECT_THAT(settings(3), FieldsAre("d", Precision::kFp16, std::nullopt, Weights::kRequired));
  EXPECT_THAT(settings(4), FieldsAre("e", Precision::kFp16, Pooling::kNone, Weights::kRequired));
}

TEST(Yaml, AModelMayMergeAnotherWithItsTables) {
  const Config config = Must(ParseConfig(
      "models:\n- &m {name: m, tables: [{name: t}], cache: {size: 5%}}\n- {<<: *m, name: n}", "c"));
  ModelOptions renamed = config.models.at(1);
  renamed.name = "m";
  EXPECT_EQ(renamed, config.models[0]);
}

TEST(Yaml, NestedMergesDoNotMultiply) {
  std::string lines = "  - &t0 {name: t0, precision: int4}\n";
  for (int i = 1; i < 2000; ++i)
    lines += fmt::format("  - &t{0} {{<<: [*t{1}, *t{1}, *t{1}], name: t{0}}}\n", i, i - 1);
  EXPECT_EQ(TablesIn(lines).back().precision, Precision::kInt4);
}

TEST(Yaml, BadMergesAndAliasesAreRefused) {
  const auto refused = [](const std::string& table, const auto&... parts) {
    ExpectRefused(ConfigWithTables("  - &a {name: a}\n  - " + table), "c.yaml:5:", parts...);
  };
  refused("{<<: a, name: b}", "<<: expected");
  refused("{<<: [[*a]], name: b}", "<<: expected");
  refused("{<<: *a, <<: *a, name: b}", "given twice");
  refused("{<<: {tensor: x, tensor: y}, name: b}", "given twice");
  refused("{<<: {tensr: x}, name: b}", "did you mean 'tensor'");
  refused("{'<<': *a, name: b}", "unknown key '<<'");
  refused("{<<: *a}", "'a' is used twice");
  refused("{<<: *b, name: b}", "no anchor");
  refused("&b {<<: *b, name: b}", "inside what it refers to");
}

TEST(Yaml, WhatAToolMakesOfANameIsRefused) {
  for (const char* word :
       {"true", "false", "True", "null", "~", "1e+06", "1.5e-07", ".inf", ".nan"}) {
    for (const char* config :
         {"models: [{{name: {}}}]", "default_model: {}", "models: [{{name: m, ignore: [{}]}}]",
          "models: [{{name: m, dense: {}}}]", "models: [{{name: m, checkpoint: {}}}]",
          "models: [{{name: m, tables: [{{name: {}}}]}}]",
          "models: [{{name: m, tables: [{{name: t, tensor: {}}}]}}]",
          "models: [{{name: m, tables: [{{name: t, features: [a, {}]}}]}}]"}) {
      ExpectRefused(fmt::format(fmt::runtime(config), word), "c.yaml:1:", word, "in quotes");
    }
    for (const char* form : {"'{}'", "\"{}\"", "!!str {}"})
      EXPECT_EQ(TablesIn("  - name: " + fmt::format(fmt::runtime(form), word))[0].name, word);
  }
}

TEST(Yaml, OtherNamesAreTheirText) {
  for (const std::string name : {"y", "no", "On", "off", "0", "007", "0.1", "1.10", "1e3", "1e-x",
                                 "0x1F", "1_000", "nan", "inf", "2024-01-01", "a:b"}) {
    EXPECT_EQ(TablesIn("  - {name: " + name + "}")[0].name, name);
  }
}

}  // namespace
}  // namespace hotrow::test
