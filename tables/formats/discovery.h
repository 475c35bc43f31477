// Decides, from keys and shapes alone, which of a checkpoint's tensors are tables, and whether any
// other tensor might change their answers. docs/formats.md gives the rules. The Python exporter
// has the same ones, and tests/tables/discovery_cases.json holds both to them.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tables/found_table.h"

namespace hotrow {

std::string_view WithoutWeight(std::string_view key);

// Whether `key` is `name`, or belongs to the module of that name.
bool IsWithin(std::string_view key, std::string_view name);

// Any tensor as a table, with the name and settings that its key implies.
FoundTable AsTable(const StoredTensor& tensor, std::span<const StoredTensor> all);

// In name order. Names that would collide keep their prefixes.
std::vector<FoundTable> FindTables(std::span<const StoredTensor> tensors);

struct UnexpectedTensor {
  std::string tensor;
  std::string table;                 // One whose answers it might change.
  bool is_source_of_weight = false;  // The table's module computes its weight from the tensor.
};

// A tensor that is not part of a table or of the model's dense layers, and so may be part of how
// the `served` tables are looked up. `unserved` are the tables that a config leaves out; without
// one that lists tables, it is unset.
std::optional<UnexpectedTensor> FindUnexpectedTensor(
    std::span<const StoredTensor> tensors, std::span<const FoundTable> served,
    std::optional<std::span<const FoundTable>> unserved);

}  // namespace hotrow
