// The C library's heap.

#pragma once

#include <malloc.h>

namespace hotrow {

// Gives its free pages back to the kernel. Only glibc keeps them.
inline void TrimHeap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace hotrow
