// A table as a checkpoint describes it, before any config.

#pragma once

#include <optional>
#include <string>

#include "tables/row_format.h"
#include "tables/safetensors.h"
#include "tables/table_settings.h"

namespace hotrow {

struct FoundTable {
  std::string name;
  StoredTensor tensor;
  TableSettings settings;

  // If the tensor's bytes are rows in this format already, and which tensor they were made from.
  std::optional<RowFormat> packed;
  std::string source = tensor.name;
};

}  // namespace hotrow
