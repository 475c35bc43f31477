hotrow_library(engine
  SOURCES batcher.cc engine.cc job.cc model_plan.cc model_version.cc piece.cc request_plan.cc
          resolve_ids.cc schema.cc warm_start.cc
  PUBLIC hotrow::backends absl::flat_hash_map absl::inlined_vector)
