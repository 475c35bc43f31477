#include "backends/gpu/staging/pool_staging.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/bits.h"

namespace hotrow::gpu {
namespace {

// Items of one table can be merged if this is the same for them.
uint32_t KindOf(const WorkItem& item) {
  return static_cast<uint32_t>(item.output_type) << 2 | static_cast<uint32_t>(item.operation) << 1 |
         (item.weights.empty() ? 0 : 1);
}

// How the rows of a table are divided among threads.
class Teams {
 public:
  Teams(RowFormat format, Method method)
      : chunks_(CeilDiv(format.units(), UnitsPerChunk(format.precision, method))),
        column_ranges_(CeilDiv(chunks_, kMaxTeamSize)),
        in_block_(kBlockThreads / CeilDiv(chunks_, column_ranges_)),
        max_log2_(std::bit_width(std::min<size_t>(in_block_, kMaxTeamsPerBag)) - 1) {}

  size_t column_ranges() const { return column_ranges_; }
  size_t FirstChunkOf(size_t range) const { return range * chunks_ / column_ranges_; }

  // Bags of one class can share a block. Class c is shared by 2^c teams, and the class after the
  // largest of those is the long bags.
  static constexpr size_t kMaxClasses = std::bit_width(kMaxTeamsPerBag) + 1;
  size_t ClassOf(uint32_t length) const {
    const uint32_t teams_but_one = (std::max(length, 1U) - 1) / kRowsPerTeam;
    return std::min<size_t>(std::bit_width(teams_but_one), max_log2_ + 1);
  }
  bool IsLong(size_t bag_class) const { return bag_class > max_log2_; }
  size_t Log2TeamsOf(size_t bag_class) const { return std::min(bag_class, max_log2_); }
  size_t BagsInBlock(size_t bag_class) const {
    return IsLong(bag_class) ? 1 : in_block_ >> bag_class;
  }

  size_t GatheredInBlock() const { return in_block_ * kGatherRowsInFlight; }

  // An upper bound on the blocks that sum these bags, whatever their lengths.
  size_t MaxBlocksFor(size_t bags, size_t rows) const {
    // The full blocks of bags that have one team each.
    const size_t unshared = bags / in_block_;

    // The full blocks of the other bags. Each of those has over kRowsPerTeam rows, and a team for
    // every kRowsPerTeam / 2 of them at most. A full block has over half of the teams that it
    // could.
    const size_t teams = CeilDiv(2 * rows, kRowsPerTeam);
    const size_t shared = std::min(
        {bags, rows / kRowsPerTeam, 2 * teams / std::min<size_t>(in_block_, kMaxTeamsPerBag)});

    const size_t partly_full = std::min(bags, +kMaxClasses);  // The last block of each class.
    return column_ranges_ * (unshared + shared + partly_full);
  }

 private:
  const size_t chunks_;
  const size_t column_ranges_;
  const size_t in_block_;
  const size_t max_log2_;
};

// Puts the bags in order of class and then of rows for each team, the most first. A warp takes as
// long as its busiest team, so bags of similar length must be adjacent, or lanes would be idle.
void SortBags(std::span<const Bag> bags, const Teams& teams, Bag* sorted) {
  const auto key_of = [&](const Bag& bag) {
    const size_t bag_class = teams.ClassOf(bag.length);
    return bag_class * (kRowsPerTeam + 1) + (teams.IsLong(bag_class) ? 0 : bag.length >> bag_class);
  };
  std::array<uint32_t, Teams::kMaxClasses*(kRowsPerTeam + 1)> next{};
  for (const Bag& bag : bags) ++next[key_of(bag)];
  std::exclusive_scan(next.rbegin(), next.rend(), next.rbegin(), 0U);
  for (const Bag& bag : bags) sorted[next[key_of(bag)]++] = bag;
}

// Adds the blocks for a group's sorted bags. `common` has the fields that those blocks share.
void AddBlocks(const PoolBlock& common, std::span<const Bag> bags, const Teams& teams,
               std::vector<PoolBlock>& blocks) {
  for (size_t first = 0, count = 0; first < bags.size(); first += count) {
    PoolBlock block = common;
    if (common.method == Method::kGather) {
      count = std::min(bags.size() - first, teams.GatheredInBlock());
      block.rows += first;
    } else {
      const size_t bag_class = teams.ClassOf(bags[first].length);
      count = std::min(bags.size() - first, teams.BagsInBlock(bag_class));
      while (teams.ClassOf(bags[first + count - 1].length) != bag_class) --count;
      block.log2_teams_per_bag = static_cast<uint8_t>(teams.Log2TeamsOf(bag_class));
      block.is_long = teams.IsLong(bag_class);
    }
    block.bags += first;
    block.bag_count = static_cast<uint16_t>(count);
    for (size_t range = 0, chunk = 0; range < teams.column_ranges(); ++range) {
      block.first_chunk = static_cast<uint16_t>(chunk);
      chunk = teams.FirstChunkOf(range + 1);
      block.team_size = static_cast<uint8_t>(chunk - block.first_chunk);
      blocks.push_back(block);
    }
  }
}

}  // namespace

void PoolStaging::Plan(std::span<const TableView> tables, std::span<const WorkItem> items,
                       const cache::CacheStorage* cache, const OutputLayout& output) {
  tables_ = tables;
  items_ = items;
  cache_ = cache;
  groups_.clear();
  size_t bounce_bytes = 0;
  size_t first_of_table = 0;  // The first group of the current run of items of one table.
  for (size_t i = 0; i < items.size();) {
    const uint32_t table = items[i].table;
    const uint32_t kind = KindOf(items[i]);
    if (i > 0 && table != items[i - 1].table) first_of_table = groups_.size();
    auto found = std::ranges::find(groups_.begin() + static_cast<ptrdiff_t>(first_of_table),
                                   groups_.end(), kind, &Group::kind);
    if (found == groups_.end()) found = groups_.insert(found, {table, kind, i});
    Group group = *found;
    for (; i < items.size() && items[i].table == table && KindOf(items[i]) == kind; ++i) {
      group.rows += items[i].rows.size();
      group.bags += items[i].output_rows();
      bounce_bytes += output.BounceBytes(items[i], tables[table].format.dim);
    }
    group.end_item = i;
    *found = group;
  }

  bounce_bytes_ = bounce_bytes;
  rows_ = 0;
  max_bytes_ = 0;
  for (const Group& group : groups_) {
    const RowFormat format = tables[group.table].format;
    const Method method = SumMethodOf(group);
    const Teams gather(format, Method::kGather);
    const size_t blocks =
        std::max(Teams(format, method).MaxBlocksFor(group.bags, group.rows),
                 gather.column_ranges() * CeilDiv(group.bags, gather.GatheredInBlock()));
    rows_ += group.rows;
    max_bytes_ += Arena::BytesFor<Bag>(group.bags) + Arena::BytesFor<PoolBlock>(blocks) +
                  Arena::BytesFor<float>(HasWeights(method) ? group.rows : 0);
  }
}

PoolLaunch PoolStaging::Write(Array<int64_t> rows, Arena& arena, OutputLayout& output) {
  blocks_.clear();
  for (const Group& group : groups_) {
    WriteGroup(group, rows, arena, output);
    rows = rows.From(group.rows);
  }
  // Blocks start roughly in order, so those of long bags, which take longest, go first.
  std::ranges::partition(blocks_, &PoolBlock::is_long);
  const Array<PoolBlock> blocks = arena.Take<PoolBlock>(blocks_.size());
  std::ranges::copy(blocks_, blocks.host);
  return {blocks.device, static_cast<uint32_t>(blocks_.size())};
}

Method PoolStaging::SumMethodOf(const Group& group) const {
  const RowFormat format = tables_[group.table].format;
  if (format.stride() < UnitsPerChunk(format.precision, Method::kSum) * UnitBytes(format.precision))
    return Method::kNarrowSum;
  return items_[group.first_item].weights.empty() ? Method::kSum : Method::kWeightedSum;
}

void PoolStaging::WriteGroup(const Group& group, Array<int64_t> rows, Arena& arena,
                             OutputLayout& output) {
  const RowFormat format = tables_[group.table].format;
  Method method = SumMethodOf(group);
  const Array<float> weights = arena.Take<float>(HasWeights(method) ? group.rows : 0);
  const Array<Bag> bags = arena.Take<Bag>(group.bags);
  if (method == Method::kNarrowSum) std::fill_n(weights.host, group.rows, 1.0F);

  const float scale = PowerOfTwo(format.exponent);
  Bag* next = bags.host;
  uint32_t begin = 0;
  uint32_t shortest = UINT32_MAX;
  uint32_t longest = 0;
  for (const WorkItem& item : items_.subspan(group.first_item, group.end_item - group.first_item)) {
    if (KindOf(item) != group.kind) continue;
    std::ranges::copy(item.rows, rows.host + begin);
    if (!item.weights.empty()) std::ranges::copy(item.weights, weights.host + begin);
    const DeviceColumns columns = output.Place(item, format.dim);
    for (size_t row = 0, count = item.output_rows(); row < count; ++row) {
      const auto length = static_cast<uint32_t>(item.length(row));
      *next++ = {columns.address + row * columns.stride, begin, length, item.factor(row) * scale};
      begin += length;
      shortest = std::min(shortest, length);
      longest = std::max(longest, length);
    }
  }

  if (method == Method::kSum && shortest == 1 && longest == 1) method = Method::kGather;
  const Teams teams(format, method);
  if (shortest < longest) {
    unsorted_.assign(bags.host, next);
    SortBags(unsorted_, teams, bags.host);
  }
  const TableView table =
      cache_ != nullptr && cache_->Holds(group.table) ? ByAddress(format) : tables_[group.table];
  AddBlocks({.table = table.base,
             .rows = rows.device,
             .weights = weights.device,
             .bags = bags.device,
             .row_stride = static_cast<uint32_t>(table.stride),
             .dim = static_cast<uint16_t>(format.dim),
             .precision = format.precision,
             .output_type = items_[group.first_item].output_type,
             .method = method},
            {bags.host, next}, teams, blocks_);
}

}  // namespace hotrow::gpu
