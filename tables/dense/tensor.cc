#include "tables/dense/tensor.h"

#include <algorithm>

#include "base/enum_names.h"
#include "fmt/ranges.h"

namespace hotrow {

std::optional<size_t> BytesOf(ElementType type, std::span<const int64_t> shape) {
  // Small enough that sums of such sizes do not overflow.
  constexpr size_t kMostBytes = size_t{1} << 48;
  size_t bytes = SizeOf(type);
  for (const int64_t size : shape) {
    // The other sizes of an empty tensor must be reasonable too.
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes > kMostBytes)
      return std::nullopt;
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

std::string FormatType(ElementType type, std::span<const int64_t> shape) {
  constexpr size_t kMostAxes = 12;
  return fmt::format("{} [{}{}]", Name(type),
                     fmt::join(shape.first(std::min(shape.size(), kMostAxes)), ", "),
                     shape.size() > kMostAxes ? ", ..." : "");
}

bool TensorType::Admits(std::span<const int64_t> actual) const {
  return std::ranges::equal(shape, actual, [](int64_t declared, int64_t size) {
    return size >= 0 && (declared == kAnySize || declared == size);
  });
}

}  // namespace hotrow
