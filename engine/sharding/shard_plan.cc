#include "engine/sharding/shard_plan.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>

#include "base/units.h"

namespace hotrow {
namespace {

// The unit here is a rank's even share of the model. Replicas of tiny tables may take kCopiesShare,
// and the other tables kFullShare. With four ranks, one therefore holds at most 29% of the model.
constexpr double kCopiesShare = 0.04;
constexpr double kFullShare = 1.1;

// Each tier is balanced by itself, but as if it held at least this much of the model, so that a
// lone small table is not split.
constexpr double kLeastTier = 0.01;

// Copies of this size cost nothing, however small the model.
constexpr double kFreeBytes = kMiB;

// What a table asks of its rank, in even shares.
struct Demand {
  void Add(const Demand& other, double part = 1) {
    fast += part * other.fast;
    slow += part * other.slow;
    reads += part * other.reads;
  }

  double fast = 0;  // Bytes in each tier.
  double slow = 0;
  double reads = 0;
};

class Assigner {
 public:
  Assigner(std::span<const TableShape> tables, size_t ranks)
      : tables_(tables), ranks_(ranks), shardings_(tables.size()), table_ranks_(tables.size()) {
    // A keyed table may grow to any size, so how small it is now says nothing.
    std::ranges::transform(tables, shardings_.begin(), [](const TableShape& table) {
      const bool may_grow = table.sharding == Sharding::kAuto && table.key_step > 0;
      return may_grow ? Sharding::kRow : table.sharding;
    });
    ReplicateTiny();
    MeasureDemands();
    while (const std::optional<size_t> misfit = PlaceWhole()) shardings_[*misfit] = Sharding::kRow;
  }

  Sharding ShardingOf(size_t table) const {
    return shardings_[table] == Sharding::kAuto ? Sharding::kTable : shardings_[table];
  }

  // The rank of a table that is kept whole.
  uint32_t RankOf(size_t table) const { return table_ranks_[table]; }

 private:
  double BytesOf(size_t table) const { return static_cast<double>(tables_[table].bytes()); }
  bool IsWhole(size_t table) const { return ShardingOf(table) == Sharding::kTable; }

  // Ties keep the tables' order.
  std::vector<size_t> OrderBy(const auto& key) const {
    std::vector<size_t> order(tables_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, key);
    return order;
  }

  void ReplicateTiny() {
    double total = 0;
    for (size_t table = 0; table < tables_.size(); ++table) total += BytesOf(table);
    double room = std::max(kFreeBytes, kCopiesShare * total / static_cast<double>(ranks_));
    for (const size_t table : OrderBy([&](size_t each) { return BytesOf(each); })) {
      if (shardings_[table] != Sharding::kAuto || BytesOf(table) > room) continue;
      shardings_[table] = Sharding::kReplicated;
      room -= BytesOf(table);
    }
  }

  void MeasureDemands() {
    Demand total;
    demands_.resize(tables_.size());
    for (size_t table = 0; table < tables_.size(); ++table) {
      if (shardings_[table] == Sharding::kReplicated) continue;
      const TableShape& shape = tables_[table];
      Demand& demand = demands_[table];
      (shape.tier == Tier::kFast ? demand.fast : demand.slow) = BytesOf(table);
      demand.reads = shape.expected_ids * static_cast<double>(shape.format.stride());
      total.Add(demand);
    }
    const double least = kLeastTier * (total.fast + total.slow);
    const auto in_shares = [&](double part, double whole) {
      return whole > 0 ? part / whole * static_cast<double>(ranks_) : 0;
    };
    for (Demand& demand : demands_) {
      demand = {in_shares(demand.fast, std::max(total.fast, least)),
                in_shares(demand.slow, std::max(total.slow, least)),
                in_shares(demand.reads, total.reads)};
    }
  }

  // Gives each whole table, the most demanding first, to the least loaded rank that has room for
  // it. Returns the first that has no room and may be split. That is never one below a tenth of a
  // share, so there are few rounds.
  std::optional<size_t> PlaceWhole() {
    Demand split;
    for (size_t table = 0; table < tables_.size(); ++table) {
      if (!IsWhole(table)) split.Add(demands_[table], 1 / static_cast<double>(ranks_));
    }
    std::vector<Demand> loads(ranks_, split);
    const auto priority = [&](size_t table) {
      return std::tuple(
          shardings_[table] == Sharding::kAuto,
          -std::max({demands_[table].fast, demands_[table].slow, demands_[table].reads}));
    };
    for (const size_t table : OrderBy(priority)) {
      if (!IsWhole(table)) continue;
      const Demand& demand = demands_[table];
      const auto excess = [&](const Demand& load) {
        const double held = demand.fast > 0 ? load.fast + demand.fast : load.slow + demand.slow;
        return std::max(held - kFullShare, 0.0);
      };
      const auto best = std::ranges::min_element(loads, {}, [&](const Demand& load) {
        return std::tuple(excess(load), load.fast + load.slow + load.reads);
      });
      if (excess(*best) > 0 && shardings_[table] == Sharding::kAuto) return table;
      best->Add(demand);
      table_ranks_[table] = static_cast<uint32_t>(best - loads.begin());
    }
    return std::nullopt;
  }

  const std::span<const TableShape> tables_;
  const size_t ranks_;

  // Per table.
  std::vector<Sharding> shardings_;  // kAuto until it is replicated or split.
  std::vector<uint32_t> table_ranks_;
  std::vector<Demand> demands_;
};

std::vector<Slice> Cut(const TableShape& table, Sharding sharding, size_t ranks) {
  const Slice whole = Slice::Whole(table.rows, table.format.dim, table.key_step > 0);
  if (sharding == Sharding::kTable) return {whole};
  if (sharding == Sharding::kReplicated) return std::vector(ranks, whole);
  const bool by_row = sharding == Sharding::kRow;
  const uint64_t most_rows = whole.by_key ? ranks : whole.rows;
  const auto parts =
      static_cast<uint32_t>(std::min<uint64_t>(ranks, by_row ? most_rows : whole.columns));
  std::vector<Slice> slices(parts);
  for (uint32_t part = 0; part < parts; ++part) {
    slices[part] = by_row ? whole.RowPart(part, parts) : whole.ColumnPart(part, parts);
  }
  return slices;
}

}  // namespace

TableShape TableShape::Of(const TableSource& table) {
  const TableSettings& settings = table.settings();
  const double ids = settings.expected_ids.value_or(static_cast<double>(settings.features.size()));
  return {table.rows(),
          table.format(),
          settings.sharding,
          ids / static_cast<double>(table.slice().row_step),
          TierOf(table.placement()),
          table.slice().by_key ? static_cast<uint32_t>(table.slice().row_step) : 0};
}

ShardPlan::ShardPlan(std::span<const TableShape> tables, size_t ranks) : held_(ranks) {
  const Assigner assigner(tables, ranks);
  size_t splits = 0;
  for (uint32_t table = 0; table < tables.size(); ++table) {
    const Sharding sharding = ranks == 1 ? Sharding::kTable : assigner.ShardingOf(table);
    // Split tables begin at different ranks, since the first part has the hottest row.
    size_t rank = 0;
    if (sharding == Sharding::kTable) rank = assigner.RankOf(table);
    if (sharding == Sharding::kRow || sharding == Sharding::kColumn) rank = splits++;

    tables_.push_back({sharding, tables[table].format.dim, {}, tables[table].key_step});
    for (const Slice& slice : Cut(tables[table], sharding, ranks)) {
      rank %= ranks;
      tables_.back().parts.push_back(
          {static_cast<uint32_t>(rank), static_cast<uint32_t>(held_[rank].size()), slice});
      held_[rank++].push_back({table, slice});
    }
  }
}

}  // namespace hotrow
