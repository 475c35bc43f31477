hotrow_library(lifecycle
  SOURCES background_tasks.cc config_watcher.cc deltas.cc fold.cc version_loader.cc
          version_manager.cc version_policy.cc version_tracker.cc warm_start.cc
  PUBLIC hotrow::engine)
