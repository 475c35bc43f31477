hotrow_library(cli
  SOURCES bag_syntax.cc error_table.cc inspect.cc loadtest.cc lookup.cc model_source.cc pack.cc
          report_file.cc serve.cc serve_checks.cc synth.cc terminal/status_line.cc
          terminal/text_table.cc
  PUBLIC hotrow::config hotrow::loadtest)

add_executable(hotrow main.cc)
target_link_libraries(hotrow PRIVATE hotrow::cli CLI11::CLI11)
add_dependencies(hotrow hotrow_plugins)
set_target_properties(hotrow PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
