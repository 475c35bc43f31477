#include "tables/formats/discovery.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <unordered_set>
#include <utility>

#include "base/text.h"
#include "base/units.h"
#include "fmt/ranges.h"
#include "tables/formats/key_prefixes.h"

namespace hotrow {
namespace {

// A *prefix* is what the keys of a module's tensors start with: "a.b.", or "" for the model itself.

constexpr std::string_view kWeight = "weight";

// The names of a module's weight. All but the first hold what PyTorch computes the weight from, for
// pruning, weight normalisation and parametrisations.
constexpr auto kWeightNames = std::to_array<std::string_view>(
    {kWeight, "weight_orig", "weight_v", "parametrizations.weight.original",
     "parametrizations.weight.original1"});

// What the tensors of torch.nn's dense layers are called, or start with.
constexpr auto kLayerTensors = std::to_array<std::string_view>(
    {"weight", "bias", "running_", "num_batches_tracked", "in_proj_"});

// The attributes in which torch.compile, FSDP, activation checkpointing and TorchRec's
// DistributedModelParallel keep the module that they wrap.
constexpr auto kWrappers = std::to_array<std::string_view>(
    {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_dmp_wrapped_module"});

// What checkpoints call an optimiser, and what PyTorch's and FBGEMM's optimisers call the tensors
// that they keep for a parameter.
constexpr auto kOptimisers = std::to_array<std::string_view>(
    {"optim", "optimizer", "optimizers", "optimiser", "optimisers"});
constexpr auto kMoments = std::to_array<std::string_view>(
    {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "square_avg", "grad_avg", "acc_delta",
     "momentum_buffer", "momentum1", "momentum2"});

constexpr auto kIdDtypes =
    std::to_array<std::string_view>({"I64", "U64", "I32", "U32", "I16", "U16"});

// Returns the prefix of the parent module.
std::string_view Parent(std::string_view prefix) {
  return prefix.substr(0, prefix.size() < 2 ? 0 : prefix.rfind('.', prefix.size() - 2) + 1);
}

// Returns the module's attribute name in its parent.
std::string_view Attribute(std::string_view prefix) {
  prefix.remove_prefix(Parent(prefix).size());
  return prefix.substr(0, prefix.size() - 1);
}

// If `key` is a module's weight, returns that module's prefix.
std::optional<std::string_view> ModuleOf(std::string_view key) {
  for (const std::string_view name : kWeightNames) {
    if (!key.ends_with(name)) continue;
    const std::string_view prefix = key.substr(0, key.size() - name.size());
    if (prefix.empty() || prefix.ends_with('.')) return prefix;
  }
  return std::nullopt;
}

// Returns whether the module is one of a TorchRec collection's tables.
bool IsInCollection(std::string_view module) {
  const std::string_view holder = Attribute(Parent(module));
  return holder == "embedding_bags" || holder == "embeddings";
}

// Returns whether the module is an item of an nn.ModuleList, which is not a collection whatever its
// name.
bool IsNumbered(std::string_view module) {
  return Attribute(module).find_first_not_of("0123456789") == std::string_view::npos;
}

bool IsStateDict(std::span<const StoredTensor> tensors) {
  return std::ranges::any_of(tensors,
                             [](const auto& each) { return ModuleOf(each.name).has_value(); });
}

// A linear layer has a bias for each row of its weight, and no embedding module has a bias.
bool IsBiasOf(const StoredTensor& bias, const StoredTensor& weight, std::string_view module) {
  return bias.shape.size() == 1 && bias.shape[0] == weight.shape[0] &&
         bias.name.starts_with(module) &&
         std::string_view(bias.name).substr(module.size()) == "bias";
}

// Returns whether `key`, which is relative to some module, belongs to a dense layer inside that
// module.
bool IsInLayer(std::string_view key) {
  const size_t dot = key.rfind('.');
  return dot != std::string_view::npos && key.find("feature_processor") == std::string_view::npos &&
         std::ranges::any_of(kLayerTensors,
                             [&](auto name) { return key.substr(dot + 1).starts_with(name); });
}

bool IsOptimiserState(std::string_view key) {
  std::vector<std::string_view> parts = Split(key, '.');
  const bool is_weight = parts.back() == kWeight;
  if (is_weight)
    parts.resize(std::max<size_t>(parts.size(), 2) - 2);  // A module may have any name.
  for (size_t i = 0; i < parts.size(); ++i) {
    if (std::ranges::count(kMoments, parts[i]) > 0) return true;
    const bool is_dict = is_weight || i + 1 < parts.size();
    if (is_dict && std::ranges::count(kOptimisers, parts[i].substr(0, parts[i].find("_state"))) > 0)
      return true;
    // An optimiser's dict `state` has a dict for each parameter, by that one's number or key.
    if (parts[i] == "state" && !is_weight && i + 2 < parts.size() && parts.back() != "bias" &&
        (ParseNumber<uint64_t>(parts[i + 1]) || parts[parts.size() - 2] == kWeight))
      return true;
  }
  return false;
}

// How strong the evidence is that a tensor is a table. A file's tables are the tensors with the
// strongest evidence in it.
enum class Evidence : uint8_t { kNone, kParameter, kWeightOrBareMatrix, kCollection };

Evidence EvidenceFor(const StoredTensor& tensor, const TensorsByKey& all, bool is_state_dict) {
  if (tensor.shape.size() != 2 || IsOptimiserState(tensor.name)) return Evidence::kNone;
  const std::optional<std::string_view> module = ModuleOf(tensor.name);
  const auto bias = module ? all.find(std::string(*module) + "bias") : all.end();
  if (bias != all.end() && IsBiasOf(*bias->second, tensor, *module)) return Evidence::kNone;
  // Any dtype counts here, so that a table which cannot be read is refused rather than left out.
  if (module && IsInCollection(*module) && !IsNumbered(*module)) return Evidence::kCollection;
  if (!tensor.dtype.starts_with('F') && tensor.dtype != "BF16") return Evidence::kNone;
  if (module || tensor.name.find('.') == std::string::npos || !is_state_dict)
    return Evidence::kWeightOrBareMatrix;
  return IsInLayer(tensor.name) ? Evidence::kNone : Evidence::kParameter;
}

// Renames each table that shares its name with another, by applying `rename` to its key.
void RenameCollisions(std::vector<FoundTable>& tables, auto rename) {
  std::unordered_map<std::string, size_t> uses;
  for (const FoundTable& table : tables) ++uses[table.name];
  for (FoundTable& table : tables) {
    if (uses[table.name] > 1) table.name = rename(table.tensor.name);
  }
}

// Returns the prefix of the collection or wrapper around a table's module, or else of the module.
std::string_view Surroundings(std::string_view module) {
  if (IsInCollection(module) && !IsNumbered(module)) {
    const std::string_view outer = Parent(Parent(module));
    return Attribute(outer).starts_with("_embedding") ? Parent(outer)
                                                      : outer;  // TorchRec's wrappers.
  }
  return Attribute(module) == "base_layer" ? Parent(module) : module;  // PEFT's adapters.
}

// Finds which of some tables a tensor is related to, without asking each of them.
class TablesByModule {
 public:
  explicit TablesByModule(std::span<const FoundTable> tables) {
    for (const FoundTable& table : tables) {
      const std::optional<std::string_view> module = ModuleOf(table.tensor.name);
      if (!module) continue;
      if (IsInCollection(*module) && table.tensor.dtype == "U8")
        tbes_[std::string(Parent(Parent(*module))) + "tbes."] = true;
      if (table.packed) continue;
      beside_[std::string(*module)].emplace(table.tensor.name, &table);
      // To a tensor outside their parent, sibling tables are alike, so the first stands for all.
      if (const std::string_view outer = Surroundings(*module); outer != *module)
        beside_[std::string(outer)].emplace(Parent(*module), &table);
    }
  }

  // Returns the first table whose module or surroundings the tensor belongs to, or null.
  const FoundTable* FirstBeside(const StoredTensor& tensor) const {
    const FoundTable* first = nullptr;
    beside_.ForEachPrefixOf(tensor.name, [&](const Group& group) {
      for (const auto& [key, table] : group) {
        if ((first == nullptr || table < first) && IsBeside(tensor, *table)) first = table;
      }
    });
    return first;
  }

  // A quantised collection may save the TBEs that hold its tables too. They have the same rows, and
  // change no answer unless they remap ids.
  bool IsHarmlessTbe(const StoredTensor& tensor) const {
    bool is_tbe = false;
    tbes_.ForEachPrefixOf(tensor.name, [&](bool) { is_tbe = true; });
    const bool remaps = tensor.bytes > 0 && (tensor.name.ends_with("index_remappings_array") ||
                                             tensor.name.ends_with("index_remapping_hash_table"));
    return is_tbe && !remaps;
  }

 private:
  using Group = std::map<std::string_view, const FoundTable*>;

  // The tensor must be within the table's surroundings.
  static bool IsBeside(const StoredTensor& tensor, const FoundTable& table) {
    const std::string_view key = tensor.name;
    const std::string_view module = *ModuleOf(table.tensor.name);
    if (key.starts_with(module)) return !IsBiasOf(tensor, table.tensor, module);
    if (!IsInCollection(module)) return true;           // It is an adapter's.
    if (key.starts_with(Parent(module))) return false;  // It is another table's.
    return !IsInLayer(key.substr(Surroundings(module).size()));
  }

  KeyPrefixes<Group> beside_;
  KeyPrefixes<bool> tbes_;
};

bool MayBeIds(const StoredTensor& tensor) {
  const std::vector<uint64_t>& shape = tensor.shape;
  const bool is_list = shape.size() == 1 || (shape.size() == 2 && shape[1] == 1);
  return is_list && shape[0] > 1 && std::ranges::count(kIdDtypes, tensor.dtype) > 0;
}

void AddKeys(std::span<const FoundTable> tables, std::unordered_set<std::string_view>& keys) {
  for (const FoundTable& table : tables) {
    keys.insert(table.tensor.name);
    if (table.ids) keys.insert(table.ids->name);
    for (const StoredTensor& part : table.scales_and_biases) keys.insert(part.name);
  }
}

}  // namespace

std::string_view WithoutWeight(std::string_view key) {
  const std::optional<std::string_view> module = ModuleOf(key);
  return module && module->size() > 1 ? module->substr(0, module->size() - 1) : key;
}

std::string WithoutWrappers(std::string_view key) {
  std::vector<std::string_view> path = Split(key, '.');
  const std::string_view last = path.back();
  path.pop_back();
  std::erase_if(path, [](auto part) { return std::ranges::count(kWrappers, part) > 0; });
  // DistributedDataParallel's attribute is also an ordinary word, so only its usual place counts.
  while (!path.empty() && path[0] == "module" && (path.size() > 1 || last != kWeight))
    path.erase(path.begin());
  path.push_back(last);
  return fmt::to_string(fmt::join(path, "."));
}

TensorsByKey IndexByKey(std::span<const StoredTensor> tensors) {
  TensorsByKey index(tensors.size());
  for (const StoredTensor& tensor : tensors) index.emplace(tensor.name, &tensor);
  return index;
}

FoundTable AsTable(const StoredTensor& tensor, const TensorsByKey& all) {
  const std::string own_key = WithoutWrappers(tensor.name);
  FoundTable table{std::string(WithoutWeight(own_key)), tensor};
  if (const auto own = ModuleOf(own_key); own && IsInCollection(*own)) table.name = Attribute(*own);
  if (const std::optional<std::string_view> module = ModuleOf(tensor.name)) {
    table.saved_from = SavedFrom::kModule;
    table.settings.weights = Weights::kUnstated;
    if (Attribute(Parent(*module)) == "embeddings" && !IsNumbered(*module)) {
      table.saved_from = SavedFrom::kEmbeddingCollection;
      table.settings.pooling = Pooling::kNone;
    }
  }
  for (const char* suffix : {"_qscale", "_qbias"}) {
    if (tensor.dtype != "U8") break;
    const auto part = all.find(tensor.name + suffix);
    if (part != all.end()) table.scales_and_biases.push_back(*part->second);
  }
  return table;
}

std::vector<FoundTable> FindTables(std::span<const StoredTensor> tensors) {
  std::vector<FoundTable> tables;
  const TensorsByKey all = IndexByKey(tensors);
  const bool is_state_dict = IsStateDict(tensors);
  Evidence surest = Evidence::kParameter;
  for (const StoredTensor& tensor : tensors) {
    const Evidence evidence = EvidenceFor(tensor, all, is_state_dict);
    if (evidence < surest) continue;
    if (std::exchange(surest, evidence) < evidence) tables.clear();
    tables.push_back(AsTable(tensor, all));
  }
  RenameCollisions(tables, [](std::string_view key) {
    return std::string(WithoutWeight(WithoutWrappers(key)));
  });
  RenameCollisions(tables, WithoutWrappers);
  RenameCollisions(tables, WithoutWeight);
  RenameCollisions(tables, std::identity());

  // A table is large to move, so pointers are sorted instead.
  std::vector<FoundTable*> order;
  order.reserve(tables.size());
  for (FoundTable& table : tables) order.push_back(&table);
  std::ranges::sort(order, {}, &FoundTable::name);
  std::vector<FoundTable> sorted;
  sorted.reserve(tables.size());
  for (FoundTable* table : order) sorted.push_back(std::move(*table));
  return sorted;
}

std::optional<UnexpectedTensor> FindUnexpectedTensor(
    std::span<const StoredTensor> tensors, std::span<const FoundTable> served,
    std::optional<std::span<const FoundTable>> unserved) {
  for (const FoundTable& table : served) {
    const std::string& key = table.tensor.name;
    const std::optional<std::string_view> module = ModuleOf(key);
    if (table.saved_from != SavedFrom::kMatrix && key.substr(module->size()) != kWeight)
      return UnexpectedTensor{key, table.name, /*is_source_of_weight=*/true};
  }
  const std::span<const FoundTable> others = unserved.value_or(std::span<const FoundTable>());
  std::unordered_set<std::string_view> in_tables;
  AddKeys(served, in_tables);
  AddKeys(others, in_tables);
  // A file that is not a state dict has no dense layers to explain its other tensors.
  const bool only_tables = !unserved && !IsStateDict(tensors);
  const auto unmapped = std::ranges::find(
      served, IdMapping::kNone, [](const FoundTable& table) { return table.settings.id_map; });

  const TablesByModule served_modules(served);
  const TablesByModule other_modules(others);
  for (const StoredTensor& tensor : tensors) {
    if (in_tables.contains(tensor.name) || served_modules.IsHarmlessTbe(tensor) ||
        IsOptimiserState(tensor.name))
      continue;
    if (const FoundTable* table = served_modules.FirstBeside(tensor))
      return UnexpectedTensor{tensor.name, table->name};
    if (only_tables) return UnexpectedTensor{tensor.name, served[0].name};
    if (MayBeIds(tensor) && unmapped != served.end() &&
        other_modules.FirstBeside(tensor) == nullptr)
      return UnexpectedTensor{tensor.name, unmapped->name};
  }
  return std::nullopt;
}

}  // namespace hotrow
