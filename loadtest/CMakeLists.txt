hotrow_library(id_stream SOURCES id_stream.cc PUBLIC absl::int128 absl::random_distributions)
hotrow_library(local_model SOURCES benchmarks/local_model.cc PUBLIC hotrow::engine)

add_executable(cache_benchmark benchmarks/cache.cc)
target_link_libraries(cache_benchmark PRIVATE hotrow::id_stream hotrow::local_model)

# Loaded by benchmarks/kernel.py, so that hotrow and FBGEMM take turns within one process.
add_library(hotrow_benchmark MODULE benchmarks/engine_module.cc)
target_link_libraries(hotrow_benchmark PRIVATE hotrow::local_model)

# Driven by benchmarks/gpu.py. It sits beside the plug-ins.
add_executable(gpu_kernel benchmarks/gpu_kernel.cc)
target_link_libraries(gpu_kernel PRIVATE hotrow::backends)
set_target_properties(gpu_kernel PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
