# Every key, at its default where it has one. docs/configuration.md explains them.
listen: 127.0.0.1:50051
metrics_listen: 127.0.0.1:9464
device: auto
uvm: registered
batching: {max_ids: 65536, max_delay: 0us, max_output_size: 16MiB, max_queued_requests: 10000}
limits: {max_request_ids: 4000000, max_response_size: 256MiB, max_in_flight_size: 1GiB}
slow_request_log: 50ms
log_level: info
drain_delay: 0s
drain_timeout: 20s
models:
  - name: ranker
    checkpoint: model.safetensors
    cache:
      size: 10%
      policy: lru
      state_file: ranker.state
      save_interval: 5m
      reader: auto
      direct_io: false
    tables:
      - name: item
        tensor: embedding_bags.item.weight
        features: [clicked, viewed]
        pooling: sum
        weights: optional
        precision: int4
        placement: resident
        unknown_ids: error
