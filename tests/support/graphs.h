// Writes small ONNX graphs.

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "tables/dense/tensor.h"

namespace hotrow::test {

class Graph {
 public:
  using Size = std::variant<int, const char*>;  // Fixed, or named.
  using Attributes = std::map<std::string, int64_t>;

  Graph& Input(const std::string& name, const std::vector<Size>& shape,
               ElementType type = ElementType::kFloat32);
  Graph& Output(const std::string& name, const std::vector<Size>& shape,
                ElementType type = ElementType::kFloat32);
  Graph& Node(const std::string& op, const std::vector<std::string>& inputs,
              const std::string& output, const Attributes& attributes = {});

  Graph& Floats(const std::string& name, const Shape& shape, const std::vector<float>& values);
  Graph& Integers(const std::string& name, const std::vector<int64_t>& values);

  // A float32 tensor whose bytes are in another file. `where` has its location, offset and length.
  Graph& External(const std::string& name, const Shape& shape,
                  const std::map<std::string, std::string>& where);

  // Sets the JSON of hotrow's metadata.
  Graph& Metadata(const std::string& json);
  Graph& Independent() { return Metadata(R"({"format": 1, "independent_samples": true})"); }

  std::string Bytes() const;

 private:
  std::string graph_;
  std::string metadata_;
};

// Takes feature "a", of this width, and the dense input "x" [n, 1]. Its "output" [n, 1] is `factor`
// times the sum of a's columns, plus x.
Graph SumPlusX(float factor = 1, int dim = 4);

}  // namespace hotrow::test
