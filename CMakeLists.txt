cmake_minimum_required(VERSION 3.25)
project(hotrow VERSION 0.1.0 LANGUAGES C CXX)

option(HOTROW_SERVER "Build the server and the command line, which need gRPC" ON)
option(HOTROW_TESTS "Build the tests and the benchmarks" ON)
option(HOTROW_WERROR "Treat warnings as errors" OFF)
set(HOTROW_SANITIZE "" CACHE STRING "A value for -fsanitize=")

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

# One target per folder. Each may use only those above it.
add_subdirectory(base)
add_subdirectory(tables)
add_subdirectory(kernels)
add_subdirectory(backends)
add_subdirectory(engine)
if(HOTROW_SERVER)
  add_subdirectory(proto)
  add_subdirectory(server)
  add_subdirectory(config)
  add_subdirectory(cli)
endif()

if(HOTROW_TESTS)
  enable_testing()
  add_subdirectory(loadtest)
  add_subdirectory(tests)
endif()
