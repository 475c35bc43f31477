# Serving from RAM, without a GPU. The memory limit must hold one shard's tables, whose size
# `hotrow inspect` prints, plus config.limits.max_in_flight_size.
resources:
  limits: {cpu: 8, memory: 32Gi}
