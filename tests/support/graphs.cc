#include "tests/support/graphs.h"

#include "base/wire_format.h"
#include "tests/support/files.h"

// The numbers here are those of the fields in onnx.proto.

namespace hotrow::test {
namespace {

std::string Text(int field, std::string_view value) {
  std::string out;
  AppendStringField(out, field, value);
  return out;
}

std::string Number(int field, uint64_t value) {
  std::string out;
  AppendNumberField(out, field, value);
  return out;
}

std::string OnnxType(int field, ElementType type) {
  return Number(field, kOnnxElementTypes[static_cast<size_t>(type)]);
}

std::string ValueInfo(const std::string& name, const std::vector<Graph::Size>& shape,
                      ElementType type) {
  std::string sizes;
  for (const Graph::Size& size : shape) {
    const int* fixed = std::get_if<int>(&size);
    sizes += Text(1, fixed != nullptr ? Number(1, *fixed) : Text(2, std::get<const char*>(size)));
  }
  return Text(1, name) + Text(2, Text(1, OnnxType(1, type) + Text(2, sizes)));
}

std::string Initializer(const std::string& name, const Shape& shape, ElementType type,
                        const std::string& contents) {
  std::string tensor = Text(8, name) + OnnxType(2, type) + contents;
  for (const int64_t size : shape) tensor += Number(1, size);
  return Text(5, tensor);
}

}  // namespace

Graph& Graph::Input(const std::string& name, const std::vector<Size>& shape, ElementType type) {
  graph_ += Text(11, ValueInfo(name, shape, type));
  return *this;
}

Graph& Graph::Output(const std::string& name, const std::vector<Size>& shape, ElementType type) {
  graph_ += Text(12, ValueInfo(name, shape, type));
  return *this;
}

Graph& Graph::Node(const std::string& op, const std::vector<std::string>& inputs,
                   const std::string& output, const Attributes& attributes) {
  std::string node = Text(4, op) + Text(2, output);
  for (const std::string& input : inputs) node += Text(1, input);
  for (const auto& [name, value] : attributes)
    node += Text(5, Text(1, name) + Number(3, value) + Number(20, 2));
  graph_ += Text(1, node);
  return *this;
}

Graph& Graph::Floats(const std::string& name, const Shape& shape,
                     const std::vector<float>& values) {
  graph_ += Initializer(name, shape, ElementType::kFloat32, Text(9, BytesOf(values)));
  return *this;
}

Graph& Graph::Integers(const std::string& name, const std::vector<int64_t>& values) {
  graph_ += Initializer(name, {std::ssize(values)}, ElementType::kInt64, Text(9, BytesOf(values)));
  return *this;
}

Graph& Graph::External(const std::string& name, const Shape& shape,
                       const std::map<std::string, std::string>& where) {
  std::string contents = Number(14, 1);
  for (const auto& [key, value] : where) contents += Text(13, Text(1, key) + Text(2, value));
  graph_ += Initializer(name, shape, ElementType::kFloat32, contents);
  return *this;
}

Graph& Graph::Metadata(const std::string& json) {
  metadata_ = Text(14, Text(1, "hotrow.dense") + Text(2, json));
  return *this;
}

std::string Graph::Bytes() const {
  constexpr int kIrVersion = 10;
  constexpr int kOpset = 20;
  return Number(1, kIrVersion) + Text(7, Text(2, "test") + graph_) + Text(8, Number(2, kOpset)) +
         metadata_;
}

Graph SumPlusX(float factor, int dim) {
  return Graph()
      .Input("a", {"n", dim})
      .Input("x", {"n", 1})
      .Floats("w", {dim, 1}, std::vector(dim, factor))
      .Node("MatMul", {"a", "w"}, "sum")
      .Node("Add", {"sum", "x"}, "output")
      .Output("output", {"n", 1});
}

}  // namespace hotrow::test
