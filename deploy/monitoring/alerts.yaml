# Prometheus alerts for hotrow. They cover every deployment that Prometheus scrapes. All the servers
# of a deployment must share one `job` label, which can have any value.
#
# Each expression ends in a threshold that you can tune. The part before the threshold returns data
# for a healthy deployment too, so you can graph it to choose a value.
groups:
  - name: hotrow
    rules:
      - alert: HotrowDown
        # The second operand gives 0 for a job that reported within the last hour but has no model
        # now, even if all of its targets have left service discovery.
        expr: |
          (
            count by (job) (hotrow_model_version)
            or 0 * count by (job) (last_over_time(hotrow_build_info[1h]))
          ) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server of {{ $labels.job }} reports a loaded model.

      - alert: HotrowReplicaDown
        expr: (up and on (job) last_over_time(hotrow_build_info[1h])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} cannot be scraped."

      - alert: HotrowShardUnreachable
        expr: avg by (job, shard) (hotrow_peer_up) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            Only {{ $value | humanizePercentage }} of the other servers of {{ $labels.job }} can
            reach shard {{ $labels.shard }}.

      - alert: HotrowErrors
        expr: |
          sum by (job, model) (rate(hotrow_requests_total{
            origin="client", code=~"UNAVAILABLE|DEADLINE_EXCEEDED|FAILED_PRECONDITION|INTERNAL"}[5m]))
          / sum by (job, model) (rate(hotrow_requests_total{origin="client"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.job }} fails {{ $value | humanizePercentage }} of the lookups in
            {{ $labels.model }}.

      - alert: HotrowBadRequests
        # This is not grouped by model, because a request for an unknown model has no model label.
        expr: |
          sum by (job) (rate(hotrow_requests_total{
            origin="client", code=~"INVALID_ARGUMENT|NOT_FOUND|RESOURCE_EXHAUSTED"}[5m]))
          / sum by (job) (rate(hotrow_requests_total{origin="client"}[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job }} refuses {{ $value | humanizePercentage }} of its requests as faulty.

      - alert: HotrowSlow
        expr: |
          histogram_quantile(0.99, sum by (job, model, le) (
            rate(hotrow_request_duration_seconds_bucket{origin="client"}[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The p99 of {{ $labels.model }} in {{ $labels.job }} is {{ $value | humanizeDuration }}.

      - alert: HotrowQueueing
        expr: |
          histogram_quantile(0.9, sum by (job, instance, le) (
            rate(hotrow_stage_duration_seconds_bucket{stage="queue"}[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            A tenth of the requests to {{ $labels.instance }} of {{ $labels.job }} wait
            {{ $value | humanizeDuration }} or more for a batch.

      - alert: HotrowCacheTooSmall
        # Some traffic has a low hit ratio at any size. This fires only if more memory would help.
        expr: |
          avg by (job, model) (hotrow_cache_predicted_hit_ratio{size_factor="2"} >= 0)
          - avg by (job, model) (hotrow_cache_predicted_hit_ratio{size_factor="1"} >= 0) > 0.1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: >-
            With twice the cache, {{ $value | humanizePercentage }} more of the ids of
            {{ $labels.model }} in {{ $labels.job }} would hit.

      - alert: HotrowUnknownIds
        expr: |
          sum by (job, model, table) (rate(hotrow_unknown_ids_total[15m]))
          / sum by (job, model, table) (rate(hotrow_ids_total[15m])) > 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the ids for {{ $labels.table }} of
            {{ $labels.model }} in {{ $labels.job }} are not in the table.

      - alert: HotrowVersionsDiffer
        expr: |
          max by (job, model) (hotrow_model_version) - min by (job, model) (hotrow_model_version) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The servers of {{ $labels.job }} differ on the version of {{ $labels.model }}.

      - alert: HotrowDeltasDiffer
        # A server whose copy of the folder is stale does not know that it is behind.
        expr: |
          min_over_time(max by (job, model) (hotrow_last_delta)[10m:5s])
            - min by (job, model) (hotrow_last_delta) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A server of {{ $labels.job }} lacks deltas of {{ $labels.model }} that others have.

      - alert: HotrowUpdateRefused
        # `or` does not need both series, so this also covers a model whose only version is refused.
        expr: max by (job, model) (hotrow_refused_versions > 0 or hotrow_refused_deltas) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A version or a delta of {{ $labels.model }} in {{ $labels.job }} is refused.

      - alert: HotrowDeltaWaitsForMemory
        # `for` must stay well below versions.max_lag, after which the server is not ready.
        expr: max by (job, model) (hotrow_waiting_delta_bytes) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A delta of {{ $labels.model }} in {{ $labels.job }} has new keys that do not fit in memory.

      - alert: HotrowDeltasBehind
        # This counts the deltas that were in the folder 90 seconds ago and are still not applied.
        # hotrow_deltas_behind alone can be above 0 at every scrape of a server that keeps up. The
        # minimum, unlike an offset, allows for a new version, whose deltas start again from 1.
        # The window must be longer than the scrape interval. With `for`, it must stay well below
        # versions.max_lag, after which a server that makes no progress is not ready.
        expr: |
          min_over_time((hotrow_last_delta + hotrow_deltas_behind)[90s:5s]) - hotrow_last_delta > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} of {{ $labels.job }} is late with {{ $value }} of the deltas of
            {{ $labels.model }}.

      - alert: HotrowVersionsBehind
        # The gauge is also above 0 while a version loads, so `for` must be longer than that takes.
        expr: hotrow_versions_behind > 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} of {{ $labels.job }} has not loaded the newest version of
            {{ $labels.model }}.

      - alert: HotrowRowsLeftOut
        # The gauge starts again with each version, as a counter does at a restart. Taking the
        # maximum first keeps a replica that replays old deltas from counting their rows again.
        # The second operand gives 0 until there are two samples.
        expr: |
          (
            increase(max by (job, model) (hotrow_left_out_rows)[30m:15s])
            or 0 * max by (job, model) (hotrow_left_out_rows)
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Rows of recent deltas of {{ $labels.model }} in {{ $labels.job }} were left out.

      - alert: HotrowVersionReplaced
        expr: max by (job, model) (increase(hotrow_replaced_versions_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            A version of {{ $labels.model }} in {{ $labels.job }} changed while it was served.

      - alert: HotrowStrayFiles
        expr: max by (job, model) (hotrow_stray_files) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: >-
            The deltas of {{ $labels.model }} in {{ $labels.job }} have stray files among them.

      - alert: HotrowModelHasNoVersion
        # The gauge is also 0 during a model's first load, so `for` must be longer than that takes.
        # The chart allows 30 minutes by default. Each server is timed separately, because some
        # server is loading throughout a rollout.
        expr: hotrow_loaded_versions == 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} of {{ $labels.job }} has no version of {{ $labels.model }} to
            serve.

      - alert: HotrowConfigRefused
        expr: sum by (job) (hotrow_config_refused) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The changed config is refused by {{ $value }} of the servers of {{ $labels.job }}.

      - alert: HotrowRestartNeeded
        # `for` leaves time for a rollout that is already restarting the servers.
        expr: sum by (job) (hotrow_config_restart_needed) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            The changed config needs a restart of {{ $value }} of the servers of {{ $labels.job }}.
