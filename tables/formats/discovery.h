// Decides, from keys and shapes alone, which of a checkpoint's tensors are embedding tables, and
// whether any other tensor might change their answers. The functions are thread-safe.
//
// docs/formats.md gives the rules. The Python exporter has the same rules, and both are tested
// against tests/tables/discovery_cases.json.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tables/found_table.h"

namespace hotrow {

// Returns the path of the module whose weight `key` is, such as "a.b" for "a.b.weight", or else
// `key` itself.
std::string_view WithoutWeight(std::string_view key);

// Returns the key that a tensor has, or the name that a table has, if nothing wraps the model, as
// torch.compile and DistributedDataParallel do.
std::string WithoutWrappers(std::string_view key);

// Points into a list of tensors, which must outlive it.
using TensorsByKey = std::unordered_map<std::string_view, const StoredTensor*>;
TensorsByKey IndexByKey(std::span<const StoredTensor> tensors);

// Treats any tensor as a table, with the name and settings that its key implies.
FoundTable AsTable(const StoredTensor& tensor, const TensorsByKey& all);

// Returns the tables among `tensors`, sorted by name. Tables whose short names would collide keep
// their module prefixes.
std::vector<FoundTable> FindTables(std::span<const StoredTensor> tensors);

struct UnexpectedTensor {
  std::string tensor;
  std::string table;  // A table whose answers the tensor might change.
  // Whether the table's module computes its weight from the tensor.
  bool is_source_of_weight = false;
};

// Returns a tensor that belongs neither to a table nor to the model's dense layers, and so may
// affect how the `served` tables are looked up. If a config lists the tables, `unserved` has those
// that it leaves out; otherwise it is unset.
std::optional<UnexpectedTensor> FindUnexpectedTensor(
    std::span<const StoredTensor> tensors, std::span<const FoundTable> served,
    std::optional<std::span<const FoundTable>> unserved);

}  // namespace hotrow
