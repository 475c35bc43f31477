// The intrinsics that kernels use, which hide the differences between NVIDIA and AMD. For a host
// compiler, the emulator defines the same names (tests/emulator/simt.h), so this is the only device
// code that cannot be tested without a GPU.

#pragma once

#include <bit>
#include <cstdint>

#include "kernels/device_code.h"

namespace hotrow::gpu {

// The data of one 16-byte load or store.
struct alignas(16) Chunk {
  uint32_t words[4];
};

}  // namespace hotrow::gpu

#if defined(__CUDACC__) || defined(__HIP__)

#ifdef __HIP__
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#else
#include <cuda_fp16.h>
#endif

namespace hotrow::gpu {

HOTROW_DEVICE uint32_t BlockIndex() { return blockIdx.x; }
HOTROW_DEVICE uint32_t ThreadIndex() { return threadIdx.x; }

// Returns the block's object of type T in shared memory, which starts uninitialised.
template <typename T>
HOTROW_DEVICE T& BlockShared() {
  __shared__ T shared;
  return shared;
}

// Every thread of the block must reach the same call.
HOTROW_DEVICE void SyncBlock() { __syncthreads(); }

// Kernels touch global memory only through these, so that the emulator sees every access.
template <typename T>
HOTROW_DEVICE T Load(const T* from) {
  return *from;
}

template <typename T>
HOTROW_DEVICE void Store(T* to, T value) {
  *to = value;
}

// These two are for words that other threads of the launch may be changing. Neither is a memory
// fence.
HOTROW_DEVICE uint64_t LoadFresh(const uint64_t* from) {
  return *static_cast<const volatile uint64_t*>(from);
}
HOTROW_DEVICE uint64_t CompareAndSwap(uint64_t* word, uint64_t expected, uint64_t desired) {
  return atomicCAS(reinterpret_cast<unsigned long long*>(word), expected, desired);
}

HOTROW_DEVICE uint32_t CountOnes(uint64_t bits) { return __popcll(bits); }
HOTROW_DEVICE float WidenHalf(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
HOTROW_DEVICE uint16_t NarrowToHalf(float x) { return __half_as_ushort(__float2half_rn(x)); }
HOTROW_DEVICE float Fma(float a, float b, float c) { return fmaf(a, b, c); }

// LoadRow() is only for table rows, which nothing writes during the launch that reads them. Chunk
// has its own Store() because compilers split the generic one into four stores. Every lane of the
// warp must call Ballot() together.
#ifdef __HIP__
using Words = uint32_t __attribute__((ext_vector_type(4)));
using GlobalWords = Words __attribute__((address_space(1)));
HOTROW_DEVICE Chunk LoadRow(const Chunk* from) {
  return std::bit_cast<Chunk>(Words(*(const GlobalWords*)from));
}
HOTROW_DEVICE void Store(Chunk* to, Chunk value) {
  *(GlobalWords*)to = std::bit_cast<Words>(value);
}
HOTROW_DEVICE uint64_t Ballot(bool vote) { return __ballot(vote); }
#else
HOTROW_DEVICE Chunk LoadRow(const Chunk* from) {
  const uint4 words = __ldg(reinterpret_cast<const uint4*>(from));
  return {{words.x, words.y, words.z, words.w}};
}
HOTROW_DEVICE void Store(Chunk* to, Chunk value) {
  __stwb(reinterpret_cast<uint4*>(to),
         {value.words[0], value.words[1], value.words[2], value.words[3]});
}
HOTROW_DEVICE uint64_t Ballot(bool vote) { return __ballot_sync(~0U, vote); }
#endif

}  // namespace hotrow::gpu

#endif
