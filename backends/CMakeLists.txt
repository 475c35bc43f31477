hotrow_library(backends
  SOURCES buffer_pool.cc cpu/cpu_backend.cc cpu/task_split.cc device.cc
  PUBLIC hotrow::kernels)
