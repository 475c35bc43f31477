// The input is a choice of --wrap-ids, a line with --time-column, --hex and each of --columns
// between spaces, and a trace.

#include "base/status.h"
#include "loadtest/workload/trace.h"
#include "tables/table_settings.h"
#include "tests/fuzz/target.h"

namespace hotrow::test {
namespace {

void CheckTrace(const loadtest::Trace& trace, bool wrapped) {
  Require(!trace.inputs.empty() && !trace.order.empty(), "a trace has features and samples");
  size_t ids = 0;
  for (size_t i = 0; i < trace.inputs.size(); ++i) {
    const loadtest::ModelInput& input = trace.inputs[i];
    const bool must_be_known = !input.keyed && (wrapped || input.refuses_unknown_ids);
    for (size_t sample = 0; sample < trace.order.size(); ++sample) {
      for (const int64_t id : trace.Bag(sample, i)) {
        Require(!must_be_known || id == kPadding || static_cast<uint64_t>(id) < input.rows,
                "the server would take every id");
        ++ids;
      }
    }
  }
  Require(ids == trace.ids.size(), "every id is in one bag");
}

absl::Status FeedTrace(std::string_view input) {
  static const std::vector<loadtest::ModelInput> model = {
      {.name = "user", .rows = 100, .refuses_unknown_ids = true},
      {.name = "item", .rows = 1},
      {.name = "key", .rows = 10, .keyed = true},
      {.name = "Item", .rows = INT64_MAX, .refuses_unknown_ids = true}};
  loadtest::TraceOptions options{.file = "t.csv", .wrap_ids = TakeChoice(input, 2) == 1};
  std::string_view flags = TakeUntil(input, '\n');
  options.time_column = TakeUntil(flags, ' ');
  if (const std::string_view hex = TakeUntil(flags, ' '); !hex.empty())
    options.hex_columns.emplace_back(hex);
  while (!flags.empty()) options.columns.emplace_back(TakeUntil(flags, ' '));

  HOTROW_ASSIGN_OR_RETURN(const loadtest::Trace trace, ParseTrace(input, options, model));
  CheckTrace(trace, options.wrap_ids);
  return absl::OkStatus();
}

std::vector<std::string> TraceSeeds() {
  return {
      Seed({0}, "\n1,2\n3,4\n"),
      Seed({0},
           "  user item\n\xEF\xBB\xBFUSER\titem\tnote\r\n1 2\t3|4\t\"a\"\"\nb\"\r\n5.0\t\tc\r\n"),
      Seed({0}, "at  user=a key\na;key;at\n\"[1, -1]\";18446744073709551615;2026-02-01\n2;3;1"),
      Seed({1}, "3  user=1 Item=2\n105::-9223372036854775808::9.5\n-3::\"1, 2\"::1e3\n"),
      Seed({1}, " 3-6\n0\t-1\t68fd1e64\t\t0x1e5\tff\n1\t\ta73ee510\t-1\t00000012\t1 2\n"),
      Seed({1}, " C1-C4 2-5\nday;C1;C2;C3;C4\nMon;1,2,3;b;c;d\nTue;1,0;;;\nWed;2;a;;\n")};
}

}  // namespace

FuzzTarget TraceTarget() { return {"trace", FeedTrace, TraceSeeds}; }

}  // namespace hotrow::test
