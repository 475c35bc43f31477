// How a writer changes what lookups read with no lock.

#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace hotrow {

// Calls its argument at a time when no batch is running on the tables that are being changed, and
// returns its result. Requests wait meanwhile, so the argument must be brief.
using Pause = absl::FunctionRef<absl::Status(absl::FunctionRef<absl::Status()>)>;

}  // namespace hotrow
