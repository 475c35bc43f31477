hotrow_library(config
  SOURCES config.cc yaml_reader.cc
  PUBLIC hotrow::lifecycle hotrow::server
  PRIVATE yaml-cpp::yaml-cpp)
