// On x86, dividing the most negative integer by -1 raises SIGFPE. ONNX Runtime checks only for a
// divisor of 0, so a request could otherwise kill the process through a graph's Div or Mod.

#pragma once

#include "absl/status/status.h"

namespace hotrow::ort {

// While this exists, such a division on its thread gives 0, and is remembered.
class DivisionGuard {
 public:
  DivisionGuard();
  DivisionGuard(const DivisionGuard&) = delete;
  ~DivisionGuard();

  // Fails if there has been one, since the results are then wrong.
  static absl::Status Check();
};

}  // namespace hotrow::ort
