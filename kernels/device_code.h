// Marks functions that run in GPU kernels. To a host compiler they are ordinary ones.

#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define HOTROW_DEVICE __device__ inline __attribute__((always_inline))
#define HOTROW_UNROLL _Pragma("unroll")
#else
#define HOTROW_DEVICE inline
#define HOTROW_UNROLL
#endif
