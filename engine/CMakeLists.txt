hotrow_library(engine
  SOURCES allotment.cc batcher.cc buckets.cc budget.cc catalog.cc deltas.cc engine.cc fingerprint.cc
          job.cc model_plan.cc model_version.cc peers.cc piece.cc place.cc request_plan.cc
          resolve_ids.cc router.cc scatter.cc schema.cc shard_plan.cc table_choice.cc upkeep.cc
          version_keeper.cc warm_start.cc
  PUBLIC hotrow::backends absl::flat_hash_map absl::inlined_vector
  PRIVATE absl::cord)
