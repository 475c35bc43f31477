// Adds up the partial sums of a bag that was pooled in several parts. Thread-safe, and
// allocates nothing.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/work_item.h"

namespace hotrow::cpu {

// Adds the `parts`, each of `dim` floats, in order. Then multiplies the sum by `factor`, rounds it
// once to `type` and writes it to `out`. The result is zeros if there are no parts. The parts need
// not be aligned.
void Combine(std::span<const std::byte* const> parts, uint32_t dim, float factor, OutputType type,
             std::byte* out);

// Adds the rows of `sums`, each of `dim` values, in order. Then rounds the total as a kernel rounds
// that of a long bag, and writes it to `out`.
void CombineSegments(std::span<const double> sums, uint32_t dim, OutputType type, std::byte* out);

}  // namespace hotrow::cpu
