#include "engine/request/lookup_plan.h"

#include "base/status.h"
#include "kernels/cpu/permute.h"

namespace hotrow {

absl::StatusOr<OutputColumns> PlannedItem::Place() const {
  OutputColumns placed = output;
  if (destination != nullptr) {
    HOTROW_ASSIGN_OR_RETURN(placed.buffer, destination->Get());
  }
  return placed;
}

absl::Status PlannedCopies::Run() const {
  for (const ColumnCopy& copy : list) {
    HOTROW_ASSIGN_OR_RETURN(std::byte * data, buffer->Get());
    const ColumnCopy placed = copy.Within(data);
    cpu::Permute({&placed, 1});
  }
  return absl::OkStatus();
}

}  // namespace hotrow
