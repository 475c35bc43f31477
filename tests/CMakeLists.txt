include(GoogleTest)

hotrow_library(emulator
  SOURCES emulator/address_space.cc emulator/emulated_gpu.cc emulator/executor.cc emulator/fiber.cc
          emulator/kernels.cc
  PUBLIC hotrow::kernels
  PRIVATE Boost::context)
target_compile_options(hotrow_emulator PRIVATE -O2)
hotrow_plugin(emulator SOURCES emulator/plugin.cc LIBRARIES hotrow::emulator)

hotrow_library(test_support
  SOURCES support/devices.cc support/files.cc support/graphs.cc support/instrumented_status.cc
          support/reference.cc support/test_engine.cc
  PUBLIC hotrow::lifecycle hotrow::scoring GTest::gmock hwy::hwy)
add_dependencies(hotrow_test_support hotrow_plugins)

# hotrow_test(folder files...) builds that folder's files into one program.
function(hotrow_test folder)
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE sources)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE hotrow::test_support GTest::gmock_main)
  gtest_discover_tests(${folder}_test TEST_PREFIX ${folder}/ DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# Test code is mostly assertions, which are slow to optimise and gain nothing from it.
add_compile_options(-O0)

hotrow_test(base log_test.cc resources_test.cc suggester_test.cc system_test.cc text_test.cc
            units_test.cc)
hotrow_test(tables calibration_test.cc checkpoint_test.cc foreign_test.cc key_map_test.cc
            log_view_test.cc packed_test.cc row_codec_test.cc safetensors_test.cc small_float_test.cc
            table_error_test.cc table_source_test.cc)
hotrow_test(kernels pool_test.cc)
hotrow_test(cache directory_test.cc layout_test.cc row_reader_test.cc state_file_test.cc)
hotrow_test(emulator emulator_test.cc)
target_link_libraries(emulator_test PRIVATE hotrow::emulator)
hotrow_test(backends buffer_pool_test.cc cache_test.cc conformance_test.cc cpu_backend_test.cc
            device_test.cc file_tables_test.cc gpu_backend_test.cc gpu_faults_test.cc
            gpu_tables_test.cc slab_test.cc)
target_link_libraries(backends_test PRIVATE hotrow::emulator)
hotrow_test(exhaustion gpu_test.cc)
target_link_libraries(exhaustion_test PRIVATE hotrow::emulator)
add_library(aborting_plugin MODULE backends/aborting_plugin.cc)
add_library(hanging_plugin MODULE backends/hanging_plugin.cc)
add_dependencies(backends_test aborting_plugin hanging_plugin)
hotrow_test(engine answers_test.cc batching_test.cc discovery_test.cc hit_ratio_test.cc
            id_map_test.cc meaning_test.cc model_plan_test.cc overload_test.cc property_test.cc
            refusals_test.cc shard_plan_test.cc sharding_test.cc values_test.cc)
target_link_libraries(engine_test PRIVATE hotrow::id_stream nlohmann_json::nlohmann_json)
hotrow_test(lifecycle config_watcher_test.cc contents_test.cc deltas_test.cc
            fold_test.cc gpu_test.cc keys_test.cc models_test.cc version_policy_test.cc
            versions_test.cc)
target_link_libraries(lifecycle_test PRIVATE hotrow::emulator)
hotrow_test(scoring gpu_test.cc graph_files_test.cc queue_test.cc scores_test.cc versions_test.cc)
target_link_libraries(scoring_test PRIVATE hotrow::emulator)
hotrow_test(layers layers_test.cc)

# Each vendor's calls, against a stand-in for its library that is compiled with its headers.
foreach(vendor IN ITEMS cuda hip)
  if(NOT TARGET hotrow_${vendor}_plugin)
    continue()
  endif()
  set(target ${vendor}_runtime_test)
  string(TOUPPER ${vendor} upper)
  add_executable(${target} vendor/stand_in.cc vendor/vendor_runtime_test.cc
                 ${PROJECT_SOURCE_DIR}/backends/gpu/plugin/vendor_runtime.cc)
  target_include_directories(${target} SYSTEM PRIVATE ${HOTROW_${upper}_INCLUDE})
  target_compile_definitions(${target} PRIVATE $<$<STREQUAL:${vendor},hip>:__HIP_PLATFORM_AMD__>)
  target_link_libraries(${target} PRIVATE hotrow::emulator hotrow::test_support GTest::gmock_main)
  gtest_discover_tests(${target} TEST_PREFIX ${vendor}/ DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endforeach()

if(HOTROW_SERVER)
  hotrow_library(test_client SOURCES support/client.cc
                 PUBLIC hotrow::server_proto hotrow::test_support)

  hotrow_test(config config_test.cc yaml_test.cc)
  target_link_libraries(config_test PRIVATE hotrow::config)

  hotrow_test(scale allocations.cc config_test.cc models_test.cc)
  target_link_libraries(scale_test PRIVATE hotrow::config)

  hotrow_test(server idle_calls_test.cc inference_test.cc metrics_page_test.cc
              partial_requests_test.cc pending_calls_test.cc score_test.cc
              server_test.cc stream_pool_test.cc)
  target_link_libraries(server_test PRIVATE hotrow::emulator hotrow::server hotrow::test_client)

  hotrow_test(loadtest bag_check_test.cc gzip_test.cc load_test_test.cc report_test.cc
              scores_test.cc trace_test.cc workload_test.cc)
  target_link_libraries(loadtest_test PRIVATE hotrow::loadtest ZLIB::ZLIB)

  hotrow_test(cli bad_clients_test.cc cache_commands_test.cc client_scores_test.cc client_test.cc
              cluster_test.cc commands_test.cc loadtest_commands_test.cc precisions_test.cc
              process.cc reload_test.cc settings_test.cc tls_test.cc updates_test.cc verify_test.cc)
  target_link_libraries(cli_test PRIVATE hotrow::client hotrow::test_client)
  add_dependencies(cli_test hotrow)

  add_subdirectory(fuzz)

  add_executable(dump_rows peer/dump_rows.cc)
  target_link_libraries(dump_rows PRIVATE hotrow::tables)
endif()

# The check on register spills can fail: it is shown each vendor's words for one, and silence.
set(nvidia "0 bytes stack frame, 8 bytes spill stores")
set(amd "VGPRs Spill: 10")
set(silence "")
foreach(report IN ITEMS nvidia amd silence)
  add_test(NAME cmake/SpillCheck.Refuses/${report}
           COMMAND ${CMAKE_COMMAND} "-DCOMPILE=echo;${${report}}" -DSTRICT=ON -DREPORT=unused.txt
                   -P ${PROJECT_SOURCE_DIR}/cmake/compile_kernels.cmake)
  set_tests_properties(cmake/SpillCheck.Refuses/${report} PROPERTIES
                       PASS_REGULAR_EXPRESSION "CMake Error.*(spills registers|did not report)")
endforeach()
