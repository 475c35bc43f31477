#include "tables/updates/log_view.h"

#include <algorithm>
#include <array>

#include "base/checksum.h"
#include "base/status.h"

namespace hotrow {
namespace {

// Drops the entries up to the one that leads to `position`. Returns false if there is none.
bool SkipTo(LogPosition position, Route& route) {
  const auto entry = std::ranges::find(route.entries, position, &LogEntry::position);
  if (entry == route.entries.end()) return false;
  route.entries.erase(route.entries.begin(), entry + 1);
  return true;
}

absl::Status WhyBlocked(const LogView& log, LogPosition at) {
  const auto next = log.deltas.find(at.delta + 1);
  if (next == log.deltas.end()) {
    const bool is_last =
        log.deltas.upper_bound(at.delta) == log.deltas.end() && at.delta >= log.Anchor().delta;
    return Incomplete(
        "delta {} is missing{}", at.delta + 1,
        is_last ? ", though the LAST_DELTA file or a snapshot shows that it was published" : "");
  }
  if (!next->second.ok())
    return Incomplete("delta {}: {}", next->first, Message(next->second.status()));
  return Advance(at, *next->second).status();
}

}  // namespace

absl::StatusOr<LogPosition> Advance(LogPosition position, const DeltaFile& delta) {
  const uint64_t history = position.history != 0 ? position.history : delta.parent.history;
  if (delta.parent.delta != position.delta ||
      (delta.is_sealed() && delta.parent.history != history)) {
    return Incomplete(
        "delta {} was written for {}", delta.number,
        position.delta == 0 ? "other weights" : "other weights, or after other deltas");
  }
  return LogPosition{delta.number,
                     history == 0 ? 0 : CombineDigests(std::array{history, delta.digest})};
}

Route LogView::RouteFrom(LogPosition start) const {
  std::multimap<uint64_t, const DeltaFile*> by_parent;  // The later of two comes first.
  for (auto delta = deltas.rbegin(); delta != deltas.rend() && delta->first > start.delta;
       ++delta) {
    if (delta->second.ok()) by_parent.emplace(delta->second->parent.delta, &*delta->second);
  }
  const LogPosition anchor = Anchor();
  Route route;
  LogPosition at = start;
  bool passed_anchor = start.delta > anchor.delta || start == anchor;
  while (true) {
    const auto [first, end] = by_parent.equal_range(at.delta);
    const auto next = std::find_if(
        first, end, [&](const auto& entry) { return Advance(at, *entry.second).ok(); });
    if (next == end) break;
    at = *Advance(at, *next->second);
    // Without the model's id, deltas that were made by hand have no history to compare.
    if (at.delta == anchor.delta && at.history == 0) at = anchor;
    passed_anchor |= at == anchor;
    route.entries.push_back({*next->second, at});
  }
  if (at.delta < last) route.blocked = WhyBlocked(*this, at);
  if (passed_anchor) return route;
  if (at.delta < anchor.delta) return {.blocked = route.blocked};
  return {.blocked = Incomplete("the deltas up to {} are not those in its snapshot", anchor.delta)};
}

CatchUp LogView::CatchUpFrom(LogPosition applied, LogPosition begun) const {
  const LogPosition anchor = Anchor();
  CatchUp plan{RouteFrom(applied.delta < anchor.delta ? applied : anchor)};
  Route& route = plan.route;
  if (applied.delta < anchor.delta) {
    plan.must_reload = route.entries.empty();
  } else if (applied != anchor && !SkipTo(applied, route)) {
    // While the log is not whole, the version's own rows are the best that there is. If
    // the break is in deltas that it has applied already, it goes on with the later ones.
    plan.must_reload = route.blocked.ok();
    const uint64_t reached = (route.entries.empty() ? anchor : route.entries.back().position).delta;
    const bool is_past_gap = !plan.must_reload && reached < applied.delta;
    route.entries = is_past_gap ? RouteFrom(applied).entries : std::vector<LogEntry>();
  }
  if (begun != applied && (route.entries.empty() || route.entries[0].position != begun)) {
    plan.must_reload |= route.blocked.ok();
    route.entries.clear();
  }
  if (plan.must_reload && route.blocked.ok())
    route.blocked = Incomplete("a delta that it has applied has since been changed or withdrawn");
  return plan;
}

}  // namespace hotrow
