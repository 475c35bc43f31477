// Chooses the instruction sets that Highway builds for. Include it before any Highway header.
//
// That leaves AVX-512, AVX2 and the compiler's baseline on x86, and NEON on Arm. SVE is out because
// its vectors cannot be held in arrays.

#pragma once

#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1) | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
