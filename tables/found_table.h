// An embedding table that was found in a checkpoint: where its tensors are, how its rows are
// stored, and its settings. These are plain values with no locking.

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

// The layouts in which FBGEMM and PyTorch store quantised rows, called foreign in contrast to
// hotrow's own (row_format.h). Neighbouring columns share a byte, lowest bits first.
enum class ForeignLayout : uint8_t {
  kTbe,        // An fp16 scale and bias, the codes, and padding. Float rows have no scale or bias.
  kFused,      // The codes, and then an fp16 scale and bias.
  kFusedFp32,  // The codes, and then an fp32 scale and bias.
  kSplit,      // The codes alone. The scales and biases are fp16 tensors of their own.
};
constexpr auto NamesOf(ForeignLayout) { return std::array{"tbe", "fused", "fused_fp32", "split"}; }

// How to read a U8 tensor of quantised rows. The file does not record this, so the config's
// `stored` gives it.
struct ForeignFormat {
  bool operator==(const ForeignFormat&) const = default;

  ForeignLayout layout = ForeignLayout::kTbe;
  Precision precision = Precision::kInt8;
  size_t dim = 0;  // If 0, as many columns as fit in a row's bytes.
};

// What a table was saved from. This decides which of its settings the file implies.
enum class SavedFrom : uint8_t {
  kMatrix,               // A bare matrix, which belonged to no module.
  kModule,               // A state dict, which records neither pooling nor weighting.
  kEmbeddingCollection,  // A state dict whose keys show that the table is unpooled.
};

struct FoundTable {
  // Changing the mapping drops the tensor of ids, because that suits only the old mapping.
  void SetIdMap(IdMapping mapping) {
    if (std::exchange(settings.id_map, mapping) != mapping) ids.reset();
  }

  std::string name;
  StoredTensor tensor;
  TableSettings settings;

  // For a table in a packed file (formats/packed.h), the format of its rows and the key of the
  // tensor that they were made from.
  std::optional<RowFormat> packed;
  std::string source = tensor.name;
  // The precision that the file asks for, if its rows are to be converted as they are loaded.
  std::optional<Precision> served_precision;

  std::optional<ForeignFormat> foreign;
  // The `_qscale` and `_qbias` tensors, if the checkpoint has them.
  std::vector<StoredTensor> scales_and_biases;
  std::optional<StoredTensor> ids;            // The id map's tensor, if it needs one.
  SavedFrom saved_from = SavedFrom::kMatrix;  // Not used for a packed table.
};

}  // namespace hotrow
