# The fuzz preset makes libFuzzer's program of the targets. Any other makes a test of their seeds.
set(sources checkpoint_target.cc config_target.cc libfuzzer.cc request_target.cc score_target.cc
            target.cc trace_target.cc)

if(HOTROW_SANITIZE MATCHES fuzzer)
  # Not the whole of test_support, which would wait for the GPU emulator.
  add_executable(fuzzer ${sources} ../support/files.cc ../support/graphs.cc
                 ../support/test_engine.cc)
  target_link_libraries(fuzzer PRIVATE GTest::gmock hotrow::config hotrow::loadtest)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  # Optimised, since the linker may give the product this program's copy of an inline function.
  target_compile_options(fuzzer PRIVATE -O)  # CMake would drop -O1, as a repeat.
else()
  hotrow_test(fuzz)
  target_sources(fuzz_test PRIVATE ${sources} seeds_test.cc)
  target_link_libraries(fuzz_test PRIVATE hotrow::config hotrow::loadtest)
endif()
