# Loaded by benchmarks/kernel.py, so that hotrow and FBGEMM take turns within one process.
add_library(hotrow_benchmark MODULE benchmarks/engine_module.cc)
target_link_libraries(hotrow_benchmark PRIVATE hotrow::engine)
