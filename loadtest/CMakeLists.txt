hotrow_library(id_stream
  SOURCES workload/id_stream.cc
  PUBLIC absl::int128 absl::random_distributions)

if(HOTROW_SERVER)
  hotrow_library(loadtest
    SOURCES load_test.cc driver/load_worker.cc driver/runner.cc report/histogram.cc
            report/html_report.cc report/json_report.cc report/latency_chart.cc report/report.cc
            report/summary.cc verify/bag_check.cc verify/freshness.cc verify/reference_rows.cc
            verify/score_verifier.cc verify/verifier.cc workload/dense_inputs.cc
            workload/model_input.cc workload/trace.cc workload/workload.cc
            workload/parsing/bag_parser.cc workload/parsing/column_list.cc
            workload/parsing/columns.cc workload/parsing/delimited.cc workload/parsing/field.cc
            workload/parsing/gzip.cc workload/parsing/stray_lines.cc
    PUBLIC hotrow::client hotrow::engine hotrow::id_stream
    PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
endif()
