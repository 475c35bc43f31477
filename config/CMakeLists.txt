hotrow_library(config
  SOURCES config.cc restart_keys.cc yaml_reader.cc
  PUBLIC hotrow::server
  PRIVATE yaml-cpp::yaml-cpp)
