# Loaded by benchmarks/kernel.py, so that hotrow and FBGEMM take turns within one process.
add_library(hotrow_benchmark MODULE benchmarks/engine_module.cc)
target_link_libraries(hotrow_benchmark PRIVATE hotrow::engine)

# Driven by benchmarks/gpu.py. It sits beside the plug-ins.
add_executable(gpu_kernel benchmarks/gpu_kernel.cc)
target_link_libraries(gpu_kernel PRIVATE hotrow::backends)
set_target_properties(gpu_kernel PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
