// A table as a checkpoint describes it, before any config.

#pragma once

#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tables/formats/safetensors.h"
#include "tables/row_format.h"
#include "tables/table_settings.h"

namespace hotrow {

// How FBGEMM and PyTorch store quantised rows. Neighbouring columns share a byte, lowest bits
// first.
enum class ForeignLayout : uint8_t {
  kTbe,        // An fp16 scale and bias, the codes, and padding. Float rows have no scale or bias.
  kFused,      // The codes, and then an fp16 scale and bias.
  kFusedFp32,  // The codes, and then an fp32 scale and bias.
  kSplit,      // The codes alone. The scales and biases are fp16 tensors of their own.
};
constexpr auto NamesOf(ForeignLayout) { return std::array{"tbe", "fused", "fused_fp32", "split"}; }

// What a tensor of bytes cannot say of itself.
struct ForeignFormat {
  bool operator==(const ForeignFormat&) const = default;

  ForeignLayout layout = ForeignLayout::kTbe;
  Precision precision = Precision::kInt8;
  size_t dim = 0;  // 0: as many columns as there is room for.
};

// What kind of thing a table was saved from, which decides what its file says about its answers.
enum class SavedFrom : uint8_t {
  kMatrix,               // No module was behind it, so there is nothing to say.
  kModule,               // A state dict, which records neither pooling nor weighting.
  kEmbeddingCollection,  // A state dict too, but these keys do say that it is unpooled.
};

struct FoundTable {
  // The ids that a packed table brings fit only its own map.
  void SetIdMap(IdMapping mapping) {
    if (std::exchange(settings.id_map, mapping) != mapping) ids.reset();
  }

  std::string name;
  StoredTensor tensor;
  TableSettings settings;

  // If the tensor's bytes are rows in this format already, and which tensor they were made from.
  std::optional<RowFormat> packed;
  std::string source = tensor.name;

  std::optional<ForeignFormat> foreign;
  std::vector<StoredTensor> scales_and_biases;  // Those two, if the checkpoint has them.
  std::optional<StoredTensor> ids;              // For the id map.
  SavedFrom saved_from = SavedFrom::kMatrix;    // Unless it is packed.
};

}  // namespace hotrow
