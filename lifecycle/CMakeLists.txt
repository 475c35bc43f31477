hotrow_library(lifecycle
  SOURCES background_tasks.cc deltas.cc version_manager.cc warm_start.cc
  PUBLIC hotrow::engine)
