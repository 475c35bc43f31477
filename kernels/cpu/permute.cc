#include "kernels/cpu/permute.h"

#include <cstring>

namespace hotrow::cpu {

void Permute(std::span<const ColumnCopy> copies, std::byte* output) {
  for (const ColumnCopy& copy : copies) {
    for (size_t row = 0; row < copy.rows; ++row) {
      std::memcpy(output + copy.to.offset + row * copy.to.stride,
                  output + copy.from.offset + row * copy.from.stride, copy.row_bytes);
    }
  }
}

}  // namespace hotrow::cpu
