#include "engine/request/lookup.h"

#include <algorithm>
#include <string>

namespace hotrow {

size_t InputBytes(const RequestView& request) {
  size_t bytes = request.batch_sizes.size_bytes() + request.lengths.size_bytes() +
                 request.ids.size_bytes() + request.weights.size_bytes();
  const auto add_names = [&](NameList names) {
    for (const std::string_view name : names) bytes += sizeof(std::string) + name.size();
  };
  add_names(request.features);
  std::ranges::for_each(request.outputs, add_names);
  for (const DenseTensor& tensor : request.dense.value_or(std::span<const DenseTensor>()))
    bytes += tensor.data.size();
  return bytes;
}

size_t InputBytes(const PartView& part) {
  size_t bytes = part.items.size_bytes();
  for (const WorkItem& item : part.items) bytes += item.input_bytes();
  return bytes;
}

}  // namespace hotrow
