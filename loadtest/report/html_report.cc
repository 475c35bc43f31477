#include "loadtest/report/html_report.h"

#include <string_view>

#include "base/text.h"
#include "fmt/format.h"
#include "loadtest/report/latency_chart.h"
#include "loadtest/report/summary.h"

namespace hotrow::loadtest {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>hotrow load test</title>
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
div { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .5rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #8884; }
th { font-size: .8rem; }
.headline { background: #0072b222; }
.missed { color: #d55e00; font-weight: 600; }
text { fill: currentColor; font-size: 12px; }
.grid { stroke: #8884; }
</style>
<h1>hotrow load test</h1>
)";

constexpr std::string_view kKey =
    "Latency is of the requests that succeeded, from when each was due. The last three columns are "
    "the server's own: its cache's hit ratio, the requests in a batch, and its CPU time for each.";

// Returns an element with `text` escaped. All text from a user or a server must go through here.
std::string Element(std::string_view tag, std::string_view text, std::string_view attributes = "") {
  std::string html = fmt::format("<{}{}>", tag, attributes);
  for (const char c : Printable(text)) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    html += special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return html + fmt::format("</{}>\n", tag);
}

std::string Table(const Report& report) {
  const auto rows = TableOf(report);
  std::string html = "<div><table>\n";
  for (size_t i = 0; i < rows.size(); ++i) {
    html += i == report.headline + 1 ? R"(<tr class="headline">)" : "<tr>";
    for (const std::string& cell : rows[i]) html += Element(i == 0 ? "th" : "td", cell);
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

}  // namespace

std::string ToHtml(const Report& report) {
  std::string html =
      std::string(kHead) + Element("p", Title(report)) + Element("p", report.workload);
  for (const std::string& missed : report.missed) {
    html += Element("p", "Failed: " + missed, R"( class="missed")");
  }
  html += LatencyChart(report.runs) + Table(report) + Element("p", kKey) + "<ul>\n";
  for (const std::string& note : NotesOn(report)) html += Element("li", note);
  return html + "</ul>\n</html>\n";
}

}  // namespace hotrow::loadtest
