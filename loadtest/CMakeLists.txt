hotrow_library(id_stream SOURCES id_stream.cc PUBLIC absl::int128 absl::random_distributions)

if(HOTROW_SERVER)
  hotrow_library(loadtest
    SOURCES bag_check.cc delimited.cc freshness.cc histogram.cc html_report.cc json_report.cc lane.cc
            latency_chart.cc load_test.cc model_input.cc report.cc runner.cc summary.cc trace.cc
            true_rows.cc verifier.cc workload.cc
    PUBLIC hotrow::client hotrow::engine hotrow::id_stream
    PRIVATE nlohmann_json::nlohmann_json)
endif()
