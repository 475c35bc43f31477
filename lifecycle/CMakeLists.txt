hotrow_library(lifecycle
  SOURCES background_tasks.cc config_watcher.cc fold.cc version_loader.cc version_manager.cc
          version_policy.cc version_tracker.cc warm_start.cc deltas/delta_growth.cc
          deltas/delta_writer.cc deltas/deltas.cc deltas/slice_update.cc
  PUBLIC hotrow::engine)
