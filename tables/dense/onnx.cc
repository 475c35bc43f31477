#include "tables/dense/onnx.h"

#include <algorithm>
#include <set>

#include "base/checksum.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "fmt/ranges.h"
#include "nlohmann/json.hpp"
#include "tables/dense/external_data.h"
#include "tables/dense/onnx_message.h"

namespace hotrow {
namespace {

absl::Status BadMetadata(const nlohmann::json::exception& error) {
  return DataLoss("its metadata's {} is not valid: {}", kDenseKey, Printable(error.what()));
}

}  // namespace

namespace onnx {
namespace {

constexpr int kMetadataFormat = 1;

TensorType TypeOf(const Message& value, std::string_view role) {
  TensorType declared{std::string(value.Text(value_info::kName))};
  const auto fault = [&](std::string_view what) {
    return Fault(fmt::format("{} {} {}", role, Quote(declared.name), what));
  };
  if (declared.name.empty() || Printable(declared.name) != declared.name)
    throw fault("needs a name of printable UTF-8");
  const Message as_tensor = value.Child(value_info::kType).Child(type::kTensor);
  const auto* element = std::ranges::find_if(kOnnxElementTypes, [&](uint64_t number) {
    return number == as_tensor.Number(tensor_type::kElementType);
  });
  if (element == kOnnxElementTypes.end())
    throw fault(fmt::format("is not a tensor of {}", fmt::join(NamesOf(ElementType()), ", ")));
  declared.type = static_cast<ElementType>(element - kOnnxElementTypes.begin());
  if (!as_tensor.Has(tensor_type::kShape))
    throw fault("declares no shape; give it one, with a name for each size that varies");

  for (const Message& axis : as_tensor.Child(tensor_type::kShape).Children(shape::kDimension)) {
    const auto size = static_cast<int64_t>(axis.Number(dimension::kValue));
    const bool is_fixed = axis.Has(dimension::kValue) && size >= 0;
    declared.shape.push_back(is_fixed ? size : kAnySize);
    // Some converters call every size that they do not know "?".
    const std::string_view symbol = axis.Text(dimension::kSymbol);
    declared.symbols.emplace_back(is_fixed || symbol == "?" ? "" : symbol);
  }
  return declared;
}

void ReadSignature(const Message& main, OnnxGraph& out) {
  // Older exporters list the weights among the inputs.
  std::set<std::string_view> weights;
  for (const Message& each : main.Children(graph::kInitializer))
    weights.insert(each.Text(tensor::kName));
  for (const Message& value : main.Children(graph::kInput)) {
    if (!weights.contains(value.Text(value_info::kName)))
      out.inputs.push_back(TypeOf(value, "input"));
  }
  for (const Message& value : main.Children(graph::kOutput))
    out.outputs.push_back(TypeOf(value, "output"));
  if (out.outputs.empty()) throw Fault("it is not an ONNX graph that has outputs");
}

absl::Status ReadMetadata(std::string_view text, OnnxGraph& out) {
  if (text.empty()) return absl::OkStatus();
  try {
    const auto json = nlohmann::json::parse(text);
    if (json.at("format") != kMetadataFormat)
      return FailedPrecondition("this release reads only format {} of {}", kMetadataFormat,
                                kDenseKey);
    out.id = json.value("id", "");
    out.features = json.value("inputs", out.features);
    out.independent_samples = json.value("independent_samples", false);
    return absl::OkStatus();
  } catch (const nlohmann::json::exception& error) {
    return BadMetadata(error);
  }
}

absl::Status Parse(std::string_view bytes, const std::filesystem::path& path, OnnxGraph& out) {
  try {
    const Message top(bytes);
    ReadSignature(top.Child(model::kGraph), out);
    HOTROW_RETURN_IF_ERROR(ReadMetadata(top.Entry(model::kMetadata, kDenseKey), out));
    HOTROW_ASSIGN_OR_RETURN(out.bytes, MakeSelfContained(bytes, path, out.files));
    out.is_exported = !out.id.empty();
    if (!out.is_exported) out.id = FormatDigest(Xxh3(std::as_bytes(std::span(out.bytes))));
    return absl::OkStatus();
  } catch (const Fault& fault) {
    return DataLoss("{}", fault.what());
  }
}

}  // namespace
}  // namespace onnx

absl::StatusOr<DenseRecord> DenseRecord::Parse(std::string_view json) {
  try {
    const auto parsed = nlohmann::json::parse(json);
    DenseRecord record{parsed.at("file"), parsed.value("id", "")};
    if (IsNameWithinFolder(record.file)) return record;
    return DataLoss("its metadata's {} names a file outside its folder", kDenseKey);
  } catch (const nlohmann::json::exception& error) {
    return BadMetadata(error);
  }
}

std::string DenseRecord::ToJson() const {
  return nlohmann::json{{"file", file}, {"id", id}}.dump();
}

absl::StatusOr<OnnxGraph> ReadOnnx(const std::filesystem::path& path) {
  HOTROW_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  HOTROW_ASSIGN_OR_RETURN(const std::string bytes, file->ReadAll(onnx::kMaxGraphBytes));
  OnnxGraph graph{.files = {file}};
  HOTROW_RETURN_IF_ERROR(WithContext(path.native(), onnx::Parse(bytes, path, graph)));
  return graph;
}

}  // namespace hotrow
