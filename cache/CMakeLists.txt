hotrow_library(cache
  SOURCES cache_storage.cc layout.cc state_file.cc
          cpu/batch_pin.cc cpu/file_cache.cc cpu/row_reader.cc
          stats/hit_ratio_predictor.cc stats/monitor.cc stats/report.cc stats/shadow_caches.cc
  PUBLIC hotrow::kernels
  PRIVATE absl::flat_hash_map PkgConfig::liburing )
