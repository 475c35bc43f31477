hotrow_library(kernels
  SOURCES cpu/permute.cc cpu/pool.cc
  PUBLIC hotrow::tables
  PRIVATE hwy::hwy)
