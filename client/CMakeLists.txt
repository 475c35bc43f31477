hotrow_library(client SOURCES connection.cc tensor_reader.cc PUBLIC hotrow::proto hotrow::tables)
