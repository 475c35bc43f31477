hotrow_library(scoring
  SOURCES dense_run.cc ranker.cc score_queue.cc score_request.cc warm_up.cc
          onnx/allocator.cc onnx/division_guard.cc onnx/library.cc onnx/onnx_loader.cc
          onnx/provider.cc onnx/session.cc
  PUBLIC hotrow::engine
  PRIVATE ${CMAKE_DL_LIBS})
