hotrow_library(tables
  SOURCES calibration.cc checkpoint.cc delta.cc discovery.cc id_map.cc npy.cc packed.cc
          parallel_load.cc row_codec.cc safetensors.cc stored_rows.cc table_source.cc
          version_folder.cc
  PUBLIC hotrow::base absl::flat_hash_map
  PRIVATE nlohmann_json::nlohmann_json)
