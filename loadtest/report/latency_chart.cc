#include "loadtest/report/latency_chart.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <tuple>
#include <vector>

#include "fmt/format.h"

namespace hotrow::loadtest {
namespace {

// The plot's edges, in a picture of 800 by 400.
constexpr double kLeft = 70;
constexpr double kRight = 770;
constexpr double kTop = 40;
constexpr double kBottom = 350;

// One colour for each percentile, from a palette that suits colour-blind readers.
constexpr std::array kColours = {"#0072b2", "#009e73", "#e69f00", "#d55e00"};
static_assert(kColours.size() == kPercentiles.size());

// Rounds `value` up to 1, 2 or 5 times a power of ten.
double NextRound(double value) {
  const double decade = std::pow(10, std::floor(std::log10(value)));
  for (const double step : {1, 2, 5}) {
    if (step * decade >= value) return step * decade;
  }
  return 10 * decade;
}

double LogLatency(const Run& run, double percent) {
  return std::log10(Seconds(std::max(run.stats.latency.Percentile(percent), Duration(1))));
}

class Chart {
 public:
  explicit Chart(std::vector<const Run*> runs) : runs_(std::move(runs)) {
    double fastest = 1;
    for (const Run* run : runs_) {
      fastest = std::max(fastest, run->throughput());
      low_decade_ = std::min(low_decade_, std::floor(LogLatency(*run, kPercentiles.front())));
      high_decade_ = std::max(high_decade_, std::floor(LogLatency(*run, kPercentiles.back())) + 1);
    }
    step_ = NextRound(fastest / 8);
    steps_ = static_cast<int>(fastest / step_) + 1;
  }

  std::string Draw() && {
    Add(R"(<svg viewBox="0 0 800 400" role="img" aria-label="Latency against throughput">)");
    DrawAxes();
    for (size_t i = 0; i < kPercentiles.size(); ++i) DrawLine(i);
    Add("</svg>");
    return std::move(svg_);
  }

 private:
  template <typename... Args>
  void Add(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(svg_), format, std::forward<Args>(args)...);
    svg_ += '\n';
  }

  void Text(double x, double y, const char* anchor, std::string_view text) {
    Add(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, text);
  }

  double X(double throughput) const {
    return std::lerp(kLeft, kRight, throughput / step_ / steps_);
  }
  double Y(double log_latency) const {
    return std::lerp(kBottom, kTop, (log_latency - low_decade_) / (high_decade_ - low_decade_));
  }

  void DrawAxes() {
    for (int i = 0; i <= steps_; ++i) {
      Add(R"(<path class="grid" d="M{:.1f} {}V{}"/>)", X(i * step_), kTop, kBottom);
      Text(X(i * step_), kBottom + 18, "middle", fmt::format("{:.10g}", i * step_));
    }
    for (int decade = static_cast<int>(low_decade_); decade < high_decade_ + 1; ++decade) {
      for (const double step : {1, 2, 5}) {
        const double y = Y(decade + std::log10(step));
        if (y < kTop - 1) break;
        Add(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kLeft, y, kRight);
        Text(kLeft - 8, y + 4, "end", FormatDuration(DurationOf(step * std::pow(10, decade))));
      }
    }
    Text((kLeft + kRight) / 2, kBottom + 42, "middle", "successful requests a second");
  }

  void DrawLine(size_t series) {
    const double percent = kPercentiles[series];
    const double legend = kLeft + 90 * static_cast<double>(series);
    Add(R"(<g fill="{0}" stroke="{0}"><circle cx="{1}" cy="16" r="4"/>)", kColours[series], legend);
    for (size_t i = 0; i < runs_.size(); ++i) {
      const Run& run = *runs_[i];
      const double x = X(run.throughput());
      const double y = Y(LogLatency(run, percent));
      if (i > 0 && runs_[i - 1]->load.rate.has_value() == run.load.rate.has_value()) {
        Add(R"(<path stroke-width="2" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)",
            X(runs_[i - 1]->throughput()), Y(LogLatency(*runs_[i - 1], percent)), x, y);
      }
      Add(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5"><title>{}: p{:g} {}</title></circle>)", x, y,
          run.Label(), percent, FormatDuration(run.stats.latency.Percentile(percent)));
    }
    Add("</g>");
    Text(legend + 10, 20, "start", fmt::format("p{:g}", percent));
  }

  const std::vector<const Run*> runs_;
  double step_ = 0;  // Throughput between grid lines.
  int steps_ = 0;
  double low_decade_ = INFINITY;  // The ends of the latency axis, as log10 of seconds.
  double high_decade_ = -INFINITY;
  std::string svg_;
};

}  // namespace

std::string LatencyChart(std::span<const Run> runs) {
  std::vector<const Run*> shown;
  for (const Run& run : runs) {
    if (run.stats.latency.count() > 0) shown.push_back(&run);
  }
  std::ranges::sort(shown, {},
                    [](const Run* run) { return std::tie(run->load.rate, run->load.concurrency); });
  return shown.empty() ? "" : Chart(std::move(shown)).Draw();
}

}  // namespace hotrow::loadtest
