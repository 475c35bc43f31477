// hotrow inspect: what `serve` would load, from the checkpoints' headers alone, and what each
// precision would cost.

#include <algorithm>
#include <utility>

#include "backends/table_layout.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/system/resources.h"
#include "base/text.h"
#include "cache/layout.h"
#include "cli/commands.h"
#include "cli/error_table.h"
#include "cli/terminal/progress.h"
#include "cli/terminal/text_table.h"
#include "engine/model/shard_assignment.h"
#include "fmt/ranges.h"

namespace hotrow::cli {
namespace {

std::string StoredAs(const TableSource& table) {
  const FoundTable& found = table.found();
  if (found.packed) return fmt::format("packed {}", Name(found.packed->precision));
  if (found.foreign)
    return fmt::format("{} {}", Name(found.foreign->layout), Name(found.foreign->precision));
  return found.tensor.dtype;
}

// Returns the bytes that the model takes of the device's own memory, and of the host's for id maps.
uint64_t PrintModel(const ModelPlan& plan) {
  std::vector<TextRow> rows = {{"TABLE", "ROWS", "DIM", "STORED", "PRECISION", "BYTES", "SIZE",
                                "PLACEMENT", "POOLING", "FEATURES"}};
  uint64_t resident = 0;
  size_t id_maps = 0;
  for (const TableSource& table : plan.sources) {
    if (table.placement() == Placement::kResident) resident += table.bytes();
    id_maps += IdMap::Estimate(table.found()) + SliceKeys::Estimate(table);
    rows.push_back({table.name(), std::to_string(table.rows()), std::to_string(table.format().dim),
                    StoredAs(table), std::string(Name(table.format().precision)),
                    std::to_string(table.bytes()), FormatSize(table.bytes()),
                    std::string(Name(table.placement())),
                    std::string(Name(table.settings().pooling)),
                    fmt::to_string(fmt::join(table.settings().features, ", "))});
  }
  const auto cache = cache::Layout::For(plan.sources, plan.cache);
  fmt::print("model {}{}: {}, {} in memory\n", Printable(plan.name),
             plan.folder.path.empty() ? "" : fmt::format(", version {}", plan.folder.number),
             Plural(plan.sources.size(), "table"), FormatSize(resident + cache.bytes + id_maps));
  PrintTable(std::move(rows));
  if (resident < plan.table_bytes()) {
    fmt::print("{} more stays in the file on a CPU, or in host memory on a GPU\n",
               FormatSize(plan.table_bytes() - resident));
  }
  if (id_maps > 0) fmt::print("id maps: {}, in host memory\n", FormatSize(id_maps));
  if (!cache.empty()) {
    fmt::print("cache: {}, {}, {} with {} of metadata\n", Name(plan.cache.policy),
               Plural(cache.slots(), "row"), FormatSize(cache.bytes),
               FormatSize(cache.metadata_bytes));
  }
  if (const std::string left_out = plan.LeftOut(); !left_out.empty()) fmt::print("{}\n", left_out);
  return resident + cache.bytes + id_maps;
}

void PrintDenseHalf(const DensePlan& dense) {
  fmt::print("dense half: {}, {}; {}\n", Printable(dense.path()),
             FormatSize(dense.graph.bytes.size()),
             dense.signature.is_batchable ? "requests share runs" : "each request runs alone");
  std::vector<TextRow> rows = {{"TENSOR", "TYPE", "ROLE"}};
  for (const GraphInput& input : dense.signature.inputs) {
    const bool is_sent = input.source == GraphInput::Source::kRequest;
    rows.push_back({input.name, FormatType(input.type, input.shape),
                    is_sent ? "dense input" : "input from features"});
  }
  for (const TensorType& output : dense.signature.outputs)
    rows.push_back({output.name, FormatType(output.type, output.shape), "output"});
  PrintTable(std::move(rows));
}

void PrintSharding(const ModelPlan& plan, const ShardPlan& shards) {
  std::vector<TextRow> rows = {{"TABLE", "SHARDING", "SHARDS"}};
  for (size_t i = 0; i < plan.sources.size(); ++i) {
    std::vector<uint32_t> places;
    for (const ShardPlan::Part& part : shards.tables()[i].parts) places.push_back(part.rank);
    const Sharding sharding = shards.tables()[i].sharding;
    const bool by_key = sharding == Sharding::kRow && plan.sources[i].slice().by_key;
    rows.push_back({plan.sources[i].name(), std::string(by_key ? "row, by key" : Name(sharding)),
                    fmt::to_string(fmt::join(places, ", "))});
  }
  PrintTable(std::move(rows));
}

void PrintAllotments(const ModelPlan& plan, uint32_t shards, const Device& device) {
  std::vector<TextRow> rows = {{"SHARD", "DEVICE", "TABLES", "RESIDENT", "CACHE", "SLOW TIER",
                                "BYTES", "SHARE", "KEY MAPS"}};
  for (uint32_t shard = 0; shard < shards; ++shard) {
    const ShardAssignment assignment(plan, {shard, shards}, device.count());
    if (shard == 0 && shards > 1) PrintSharding(plan, assignment.over_shards);
    for (size_t i = 0; i < device.count(); ++i) {
      const auto& [sources, tables, cache] = assignment.devices[i];
      const size_t fast = TableLayout(sources, Tier::kFast).bytes;
      const size_t slow = TableLayout(sources, Tier::kSlow).bytes;
      rows.push_back({std::to_string(shard),
                      std::string(Name(device.kind)) +
                          (device.ordinals.empty() ? "" : fmt::format(":{}", device.ordinals[i])),
                      std::to_string(sources.size()), FormatSize(fast),
                      FormatSize(cache::Layout::For(sources, cache).bytes), FormatSize(slow),
                      std::to_string(BytesOf(sources)),
                      fmt::format("{:.1f}%", 100.0 * static_cast<double>(BytesOf(sources)) /
                                                 static_cast<double>(plan.table_bytes())),
                      FormatSize(assignment.devices[i].key_bytes())});
    }
  }
  PrintTable(std::move(rows));
}

// Deltas change a keyed table's size, so it is taken from the newest snapshot that suits.
void CountFoldedKeys(ModelPlan& plan) {
  const auto is_keyed = [](const TableSource& table) { return table.slice().by_key; };
  if (std::ranges::none_of(plan.sources, is_keyed)) return;
  const absl::StatusOr<LogView> log = plan.log->Look(plan.files.claimed_id(), {});
  if (!log.ok()) return;  // PrintLog() says why.
  for (const Snapshot& snapshot : log->snapshots) {
    if (plan.StartFrom(snapshot).ok()) break;
  }
  const uint64_t counted = plan.snapshot ? plan.snapshot->position().delta : 0;
  if (log->last > counted)
    fmt::print(
        "keys that deltas from {} on insert or delete are counted only once they are folded\n",
        counted + 1);
}

// Fails if a server could not follow the version's deltas to their end.
absl::Status PrintLog(const ModelPlan& plan) {
  HOTROW_ASSIGN_OR_RETURN(const LogView log, plan.log->Look(plan.files.claimed_id(), {}));
  if (log.last == 0) return absl::OkStatus();
  fmt::print("version {} has deltas up to {}, and {}\n", plan.folder.number, log.last,
             log.snapshots.empty()
                 ? "no snapshot"
                 : fmt::format("a snapshot of those up to {}", log.Anchor().delta));
  return WithContext(plan.folder.path.native(), log.RouteFrom(log.Anchor()).blocked);
}

absl::StatusOr<std::vector<TableError>> MeasurePrecisions(const ModelPlan& plan, size_t threads) {
  Progress progress("measuring", plan.name, BytesOf(plan.base));
  // Not a snapshot's rows, which may have been rounded already.
  return ComparePrecisions(plan.base, {threads, [&](uint64_t bytes) { progress.Advance(bytes); }});
}

absl::Status PrintPrecisions(const ModelPlan& plan, size_t threads) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<TableError> errors, MeasurePrecisions(plan, threads));
  fmt::print("at each precision, against the values that {}:\n",
             plan.folder.path.empty() ? "are stored" : "the version has before any deltas");
  PrintErrors(errors);
  return absl::OkStatus();
}

}  // namespace

absl::Status Inspect(const InspectFlags& flags) {
  HOTROW_ASSIGN_OR_RETURN(Config config, flags.source.Read());
  if (flags.device) {
    HOTROW_ASSIGN_OR_RETURN(config.device, WithContext("--device", ParseDevice(*flags.device)));
  }
  HOTROW_ASSIGN_OR_RETURN(std::vector<ModelPlan> plans, PlanModels(config));
  const uint32_t shards = config.server.shard_id().count;
  uint64_t bytes = 0;
  for (ModelPlan& plan : plans) {
    CountFoldedKeys(plan);
    bytes += PrintModel(plan);
    if (plan.dense) PrintDenseHalf(*plan.dense);
    if (shards > 1 || config.device.count() > 1) PrintAllotments(plan, shards, config.device);
    HOTROW_RETURN_IF_ERROR(PrintLog(plan));
    if (flags.precisions)
      HOTROW_RETURN_IF_ERROR(PrintPrecisions(plan, config.threads.value_or(UsableCpus())));
  }
  if (plans.size() > 1) {
    fmt::print("all {} models: {} in memory\n", plans.size(), FormatSize(bytes));
  }
  return absl::OkStatus();
}

}  // namespace hotrow::cli
