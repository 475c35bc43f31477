// Reads the Protobuf messages of an ONNX file by their field numbers, which onnx.proto defines.
// hotrow needs only a few fields, and must pass the rest on unchanged.

#pragma once

#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "base/wire_format.h"

namespace hotrow::onnx {

// The field numbers, by message.
namespace model {
inline constexpr int kGraph = 7, kMetadata = 14, kTrainingInfo = 20, kFunction = 25;
}
namespace graph {
inline constexpr int kNode = 1, kInitializer = 5, kInput = 11, kOutput = 12,
                     kSparseInitializer = 15;
}
namespace function {
inline constexpr int kNode = 7, kAttribute = 11;
}
namespace node {
inline constexpr int kOpType = 4, kAttribute = 5;
}
namespace attribute {
inline constexpr int kTensor = 5, kGraph = 6, kTensors = 10, kGraphs = 11, kSparseTensor = 22,
                     kSparseTensors = 23;
}
namespace tensor {
inline constexpr int kName = 8, kRawData = 9, kExternalData = 13, kDataLocation = 14;
}
namespace sparse_tensor {
inline constexpr int kValues = 1, kIndices = 2;
}
namespace value_info {
inline constexpr int kName = 1, kType = 2;
}
namespace type {
inline constexpr int kTensor = 1;
}
namespace tensor_type {
inline constexpr int kElementType = 1, kShape = 2;
}
namespace shape {
inline constexpr int kDimension = 1;
}
namespace dimension {
inline constexpr int kValue = 1, kSymbol = 2;
}
namespace entry {
inline constexpr int kKey = 1, kValue = 2;
}

// Says what is wrong with a file. ReadOnnx() turns it into a status.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// It points into the bytes that it is made from. An absent field has its default value.
class Message {
 public:
  // Throws a Fault if the bytes are malformed.
  explicit Message(std::string_view bytes) {
    auto fields = SplitFields(bytes);
    if (!fields) throw Fault("it is not an ONNX file, or is cut short");
    fields_ = *std::move(fields);
  }

  const std::vector<WireField>& fields() const { return fields_; }

  bool Has(int number) const { return Last(number).number != 0; }
  uint64_t Number(int number) const { return Last(number).value; }
  std::string_view Text(int number) const { return Last(number).payload; }
  Message Child(int number) const { return Message(Text(number)); }

  std::vector<Message> Children(int number) const {
    std::vector<Message> children;
    for (const WireField& field : fields_) {
      if (field.number == number) children.emplace_back(field.payload);
    }
    return children;
  }

  // The value for `key` in a list of key-value entries.
  std::string_view Entry(int number, std::string_view key) const {
    for (const Message& each : Children(number)) {
      if (each.Text(entry::kKey) == key) return each.Text(entry::kValue);
    }
    return {};
  }

 private:
  WireField Last(int number) const {
    WireField last;
    for (const WireField& field : fields_) {
      if (field.number == number) last = field;
    }
    return last;
  }

  std::vector<WireField> fields_;
};

}  // namespace hotrow::onnx
