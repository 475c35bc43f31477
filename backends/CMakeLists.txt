hotrow_library(backends
  SOURCES backend.cc buffer_pool.cc device.cc resolved_items.cc slab.cc cpu/cpu_backend.cc
          cpu/cpu_tables.cc cpu/running_batch.cc cpu/task_split.cc gpu/gpu_backend.cc
          gpu/gpu_tables.cc gpu/pipeline.cc gpu/plugin_loader.cc gpu/registration.cc
          gpu/transfers.cc gpu/watchdog.cc gpu/staging/pool_staging.cc gpu/staging/staging.cc
  PUBLIC hotrow::cache
  PRIVATE absl::cleanup absl::leak_check ${CMAKE_DL_LIBS})

include(${PROJECT_SOURCE_DIR}/cmake/plugins.cmake)
set_source_files_properties(gpu/plugin_loader.cc PROPERTIES COMPILE_DEFINITIONS ${HOTROW_BUILD_ID})
if(HOTROW_GPU)
  hotrow_cuda_plugin()
  hotrow_hip_plugin()
endif()
