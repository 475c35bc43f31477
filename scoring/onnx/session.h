// A graph in ONNX Runtime, as a Scorer.

#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/model/dense_half.h"
#include "scoring/onnx/provider.h"
#include "scoring/scorer.h"

namespace hotrow::ort {

absl::StatusOr<std::shared_ptr<const Scorer>> NewSession(std::shared_ptr<const Provider> provider,
                                                         const DensePlan& plan);

}  // namespace hotrow::ort
