#include "kernels/cpu/permute.h"

#include <cstring>

namespace hotrow::cpu {

void Permute(std::span<const ColumnCopy> copies) {
  for (const ColumnCopy& copy : copies) {
    for (size_t row = 0; row < copy.rows; ++row) {
      std::memcpy(copy.to.Row(row), copy.from.Row(row), copy.row_bytes);
    }
  }
}

}  // namespace hotrow::cpu
