#include "tables/dense/external_data.h"

#include <algorithm>
#include <array>
#include <optional>
#include <system_error>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "tables/dense/onnx_message.h"

namespace hotrow::onnx {
namespace {

namespace fs = std::filesystem;

enum class Kind : uint8_t { kModel, kGraph, kFunction, kNode, kAttribute, kSparseTensor, kTensor };

// A field of one kind of message that holds another.
struct Nesting {
  Kind parent;
  int field;
  Kind child;
};

// Every way from a model to a tensor.
constexpr auto kNestings = std::to_array<Nesting>({
    {Kind::kModel, model::kGraph, Kind::kGraph},
    {Kind::kModel, model::kFunction, Kind::kFunction},
    {Kind::kGraph, graph::kNode, Kind::kNode},
    {Kind::kGraph, graph::kInitializer, Kind::kTensor},
    {Kind::kGraph, graph::kSparseInitializer, Kind::kSparseTensor},
    {Kind::kFunction, function::kNode, Kind::kNode},
    {Kind::kFunction, function::kAttribute, Kind::kAttribute},
    {Kind::kNode, node::kAttribute, Kind::kAttribute},
    {Kind::kAttribute, attribute::kTensor, Kind::kTensor},
    {Kind::kAttribute, attribute::kTensors, Kind::kTensor},
    {Kind::kAttribute, attribute::kGraph, Kind::kGraph},
    {Kind::kAttribute, attribute::kGraphs, Kind::kGraph},
    {Kind::kAttribute, attribute::kSparseTensor, Kind::kSparseTensor},
    {Kind::kAttribute, attribute::kSparseTensors, Kind::kSparseTensor},
    {Kind::kSparseTensor, sparse_tensor::kValues, Kind::kTensor},
    {Kind::kSparseTensor, sparse_tensor::kIndices, Kind::kTensor},
});

constexpr int kMaxDepth = 100;  // As in Protobuf's own parser.

bool IsLeftOut(Kind kind, int field) {
  if (kind == Kind::kModel) return field == model::kTrainingInfo;
  return kind == Kind::kTensor &&
         (field == tensor::kExternalData || field == tensor::kDataLocation);
}

class Inliner {
 public:
  Inliner(const fs::path& path, size_t bytes, InputFiles& files)
      : path_(path), bytes_(bytes), files_(files) {}

  absl::StatusOr<std::string> Rewrite(Kind kind, std::string_view bytes, int depth) {
    if (depth > kMaxDepth) throw Fault("its graphs are nested too deeply");
    const Message message(bytes);
    std::string rewritten;
    for (const WireField& field : message.fields()) {
      if (kind == Kind::kNode && field.number == node::kOpType && field.payload == "EPContext")
        return InvalidArgument("it has an EPContext node, which would load compiled code");
      const auto* nesting = std::ranges::find_if(kNestings, [&](const Nesting& each) {
        return each.parent == kind && each.field == field.number;
      });
      if (nesting != kNestings.end()) {
        HOTROW_ASSIGN_OR_RETURN(const std::string child,
                                Rewrite(nesting->child, field.payload, depth + 1));
        AppendStringField(rewritten, field.number, child);
      } else if (!IsLeftOut(kind, field.number)) {
        rewritten += field.encoded;
      }
    }
    if (kind == Kind::kTensor && message.Number(tensor::kDataLocation) != 0) {
      HOTROW_RETURN_IF_ERROR(WithContext("tensor " + Quote(message.Text(tensor::kName)),
                                         AppendData(message, rewritten)));
    }
    return rewritten;
  }

 private:
  absl::Status AppendData(const Message& external, std::string& rewritten) {
    const auto number = [&](std::string_view key, uint64_t otherwise) {
      const std::string_view text = external.Entry(tensor::kExternalData, key);
      return text.empty() ? otherwise : ParseNumber<uint64_t>(text).value_or(UINT64_MAX);
    };
    HOTROW_ASSIGN_OR_RETURN(const auto file,
                            Open(std::string(external.Entry(tensor::kExternalData, "location"))));
    const uint64_t offset = number("offset", 0);
    const uint64_t length = number("length", file->size() - offset);
    if (offset > file->size() || length > file->size() - offset)
      return DataLoss("its data goes past the end of {}", file->path());
    if (bytes_ += length; bytes_ > kMaxGraphBytes)
      return InvalidArgument("with its data, the graph is larger than 2 GiB");
    AppendFieldHeader(rewritten, tensor::kRawData, length);
    rewritten.resize(rewritten.size() + length);
    return file->Read(offset, std::as_writable_bytes(std::span(rewritten).last(length)));
  }

  absl::StatusOr<std::shared_ptr<const InputFile>> Open(const std::string& name) {
    const fs::path wanted = path_.parent_path() / name;
    for (const auto& file : files_) {
      if (file->path() == wanted.native()) return file;
    }
    if (!IsNameWithinFolder(name) || !StaysInFolder(wanted))
      return InvalidArgument("its data is in {}, outside the graph's folder", Quote(name));
    HOTROW_ASSIGN_OR_RETURN(const auto file, InputFile::Open(wanted));
    return files_.emplace_back(file);
  }

  // The graph may be a link too, as in a Kubernetes volume, so its target's folder counts as well.
  bool StaysInFolder(const fs::path& file) const {
    std::error_code error;
    const auto resolved = [&](const fs::path& path) {
      return weakly_canonical(absolute(path, error), error);
    };
    const auto is_within = [&](const fs::path& folder) {
      return IsNameWithinFolder(resolved(file).lexically_relative(folder));
    };
    return is_within(resolved(absolute(path_, error).parent_path())) ||
           is_within(resolved(path_).parent_path());
  }

  const fs::path& path_;
  size_t bytes_;  // Of the graph and the data that has been read so far.
  InputFiles& files_;
};

}  // namespace

absl::StatusOr<std::string> MakeSelfContained(std::string_view model, const fs::path& path,
                                              InputFiles& files) {
  return Inliner(path, model.size(), files).Rewrite(Kind::kModel, model, 0);
}

}  // namespace hotrow::onnx
