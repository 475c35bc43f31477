// Reads a model's dense half from an ONNX file. It needs no ONNX Runtime, so every host checks a
// graph against its tables in the same way. docs/formats.md describes the metadata.

#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/system/file.h"
#include "tables/dense/tensor.h"

namespace hotrow {

// The graph's file name in a version's folder, and in a folder that the exporter wrote.
inline constexpr const char* kDenseFile = "dense.onnx";

// The key of hotrow's entry in the metadata of both a graph and its checkpoint.
inline constexpr const char* kDenseKey = "hotrow.dense";

// What a checkpoint's metadata says about its dense half.
struct DenseRecord {
  static absl::StatusOr<DenseRecord> Parse(std::string_view json);
  std::string ToJson() const;

  std::string file;  // A name in the checkpoint's folder.
  std::string id;    // That of the graph, or empty.
};

struct OnnxGraph {
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;

  // An exported graph has its id in its metadata. That of any other is a digest of `bytes`.
  bool is_exported = false;
  std::string id;

  // What the metadata says. A hand-made graph need have none.
  std::map<std::string, std::vector<std::string>> features;  // By input, if bound side by side.
  bool independent_samples = false;  // No sample's outputs depend on another sample.

  std::string bytes;  // The whole model, which refers to no file.
  InputFiles files;   // The graph's own, and then any that held its weights.
};

absl::StatusOr<OnnxGraph> ReadOnnx(const std::filesystem::path& path);

}  // namespace hotrow
