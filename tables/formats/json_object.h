// Reads a large JSON object one member at a time, so that only that one is held as a tree.

#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "nlohmann/json_fwd.hpp"

namespace hotrow {

using UseMember =
    absl::FunctionRef<absl::Status(const std::string& key, const nlohmann::json& value)>;

// Stops at the first error of `use`. It fails with DATA_LOSS if the text is not an object, is
// nested too deeply, or has a key twice in any one object.
absl::Status ForEachMember(std::string_view text, UseMember use);

}  // namespace hotrow
