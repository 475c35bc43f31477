#include "kernels/cpu/combine.h"

#include "base/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/combine.cc"
#include "hwy/foreach_target.h"  // Includes this file again for each instruction set.
#include "hwy/highway.h"
#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace hotrow::cpu::HWY_NAMESPACE {

void CombineParts(std::span<const std::byte* const> parts, uint32_t dim, float factor,
                  OutputType type, std::byte* out) {
  const FloatTag d;
  HWY_ALIGN float scratch[kMaxDim];
  float* sums = type == OutputType::kFloat32 ? reinterpret_cast<float*>(out) : scratch;
  size_t column = 0;
  for (; column + kLanes <= dim; column += kLanes) {
    Floats sum = hn::Zero(d);
    for (const std::byte* part : parts) {
      sum = hn::Add(sum, LoadAs<float>(part + column * sizeof(float)));
    }
    hn::StoreU(hn::Mul(sum, hn::Set(d, factor)), d, sums + column);
  }
  for (; column < dim; ++column) {
    float sum = 0;
    for (const std::byte* part : parts) sum += LoadUnaligned<float>(part + column * sizeof(float));
    sums[column] = sum * factor;
  }
  if (sums == scratch) StoreRow({sums, dim}, type, out);
}

void AddSegments(std::span<const double> sums, uint32_t dim, OutputType type, std::byte* out) {
  float totals[kMaxDim];
  for (size_t column = 0; column < dim; ++column) {
    double total = 0;
    for (size_t i = column; i < sums.size(); i += dim) total += sums[i];
    totals[column] = static_cast<float>(total);
  }
  StoreRow({totals, dim}, type, out);
}

}  // namespace hotrow::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hotrow::cpu {

HWY_EXPORT(CombineParts);
HWY_EXPORT(AddSegments);

void Combine(std::span<const std::byte* const> parts, uint32_t dim, float factor, OutputType type,
             std::byte* out) {
  HWY_DYNAMIC_DISPATCH(CombineParts)(parts, dim, factor, type, out);
}

void CombineSegments(std::span<const double> sums, uint32_t dim, OutputType type, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(AddSegments)(sums, dim, type, out);
}

}  // namespace hotrow::cpu
#endif
