hotrow_library(tables
  SOURCES checkpoint.cc packed.cc parallel_load.cc row_codec.cc safetensors.cc table_source.cc
  PUBLIC hotrow::base
  PRIVATE nlohmann_json::nlohmann_json)
