hotrow_library(engine
  SOURCES engine.cc model_registry.cc model_state.cc
          batching/batcher.cc batching/in_flight_batch.cc batching/long_bags.cc
          batching/queued_request.cc batching/sub_request.cc
          model/delta_progress.cc model/dense_half.cc model/dense_signature.cc
          model/fingerprint.cc model/model_plan.cc model/model_version.cc
          model/schema.cc model/shard_assignment.cc model/table_choice.cc
          request/graph_feed.cc request/lookup.cc request/lookup_executor.cc
          request/lookup_plan.cc request/memory_budget.cc request/request_bags.cc
          request/output_buffer.cc request/request_plan.cc request/resolve_ids.cc
          request/unknown_keys.cc
          sharding/buckets.cc sharding/part_sender.cc sharding/peers.cc sharding/router.cc
          sharding/scatter.cc sharding/shard_plan.cc
  PUBLIC hotrow::backends absl::fixed_array absl::flat_hash_map absl::inlined_vector
  PRIVATE absl::cord)
