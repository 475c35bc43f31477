hotrow_library(kernels
  SOURCES cpu/combine.cc cpu/permute.cc cpu/pool.cc
  PUBLIC hotrow::tables
  PRIVATE hwy::hwy)
# Highway includes a source again for each instruction set.
set_target_properties(hotrow_kernels PROPERTIES UNITY_BUILD OFF)
# With AddressSanitizer, GCC takes five times as long over these unrolled loops at -O1.
if(HOTROW_SANITIZE MATCHES address)
  set_source_files_properties(cpu/pool.cc PROPERTIES COMPILE_OPTIONS -Og)
endif()
