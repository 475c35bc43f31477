# For `promtool test rules`. Each alert has series that fire it, and similar ones that must not.
rule_files: [../../deploy/monitoring/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: A job is down if its servers have gone or have no model, until an hour has passed
    interval: 1m
    input_series:
      - {series: 'hotrow_build_info{job="gone"}', values: 1x4 stale}
      - {series: 'hotrow_model_version{job="gone"}', values: 1x4 stale}
      - {series: 'hotrow_build_info{job="degraded"}', values: 1x80}
      - {series: 'hotrow_model_version{job="degraded", instance="a"}', values: 1x4 stale}
      - {series: 'hotrow_model_version{job="degraded", instance="b"}', values: 1x80}
    alert_rule_test:
      - {alertname: HotrowDown, eval_time: 6m}
      - alertname: HotrowDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: gone}
            exp_annotations: {summary: No server of gone reports a loaded model.}
      - {alertname: HotrowDown, eval_time: 70m}

  - name: A replica is down only if its job is hotrow's
    interval: 1m
    input_series:
      - {series: 'hotrow_build_info{job="ads", instance="b"}', values: 1x10}
      - {series: 'up{job="ads", instance="a"}', values: 0x10}
      - {series: 'up{job="ads", instance="b"}', values: 1x10}
      - {series: 'up{job="database", instance="c"}', values: 0x10}
    alert_rule_test:
      - {alertname: HotrowReplicaDown, eval_time: 4m}
      - alertname: HotrowReplicaDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, instance: a}
            exp_annotations: {summary: a of ads cannot be scraped.}

  - name: A shard is unreachable if any server has lost it for more than a moment
    interval: 1m
    input_series:
      - {series: 'hotrow_peer_up{job="ads", instance="a", shard="1"}', values: 1 1 0x5}
      - {series: 'hotrow_peer_up{job="ads", instance="b", shard="1"}', values: 1x7}
      - {series: 'hotrow_peer_up{job="ads", instance="c", shard="0"}', values: 1x3 0 0 1}
    alert_rule_test:
      - alertname: HotrowShardUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: ads, shard: "1"}
            exp_annotations: {summary: Only 50% of the other servers of ads can reach shard 1.}

  - name: The server's faults and the client's are told apart, and calls between shards left out
    interval: 1m
    input_series:
      - series: hotrow_requests_total{job="ads", model="m", origin="client", code="OK"}
        values: 0+980x30
      - series: hotrow_requests_total{job="ads", model="m", origin="client", code="UNAVAILABLE"}
        values: 0+20x30
      - series: hotrow_requests_total{job="feed", model="m", origin="client", code="OK"}
        values: 0+895x30
      - series: hotrow_requests_total{job="feed", model="m", origin="client", code="INTERNAL"}
        values: 0+5x30
      - series: hotrow_requests_total{job="feed", model="m", origin="peer", code="UNAVAILABLE"}
        values: 0+500x30
      - series: hotrow_requests_total{job="feed", origin="client", code="NOT_FOUND"}
        values: 0+100x30
      - series: hotrow_requests_total{job="idle", model="m", origin="client", code="INTERNAL"}
        values: 7x30
    alert_rule_test:
      - alertname: HotrowErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: ads, model: m}
            exp_annotations: {summary: ads fails 2% of the lookups in m.}
      - alertname: HotrowBadRequests
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: feed}
            exp_annotations: {summary: feed refuses 10% of its requests as faulty.}

  - name: Lookups are slow if over one in a hundred takes 50 ms
    interval: 1m
    input_series:
      - series: hotrow_request_duration_seconds_bucket{job="ads", model="m", origin="client", le="0.05"}
        values: 0+980x20
      - series: hotrow_request_duration_seconds_bucket{job="ads", model="m", origin="client", le="0.1"}
        values: 0+1000x20
      - series: hotrow_request_duration_seconds_bucket{job="ads", model="m", origin="client", le="+Inf"}
        values: 0+1000x20
      - series: hotrow_request_duration_seconds_bucket{job="feed", model="m", origin="client", le="0.05"}
        values: 0+995x20
      - series: hotrow_request_duration_seconds_bucket{job="feed", model="m", origin="client", le="+Inf"}
        values: 0+1000x20
    alert_rule_test:
      - alertname: HotrowSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, model: m}
            exp_annotations: {summary: The p99 of m in ads is 75ms.}

  - name: Only the queue stage counts as queueing
    interval: 1m
    input_series:
      - series: hotrow_stage_duration_seconds_bucket{job="ads", instance="a", stage="queue", le="0.02"}
        values: 0+800x20
      - series: hotrow_stage_duration_seconds_bucket{job="ads", instance="a", stage="queue", le="+Inf"}
        values: 0+1000x20
      - series: hotrow_stage_duration_seconds_bucket{job="ads", instance="b", stage="fetch", le="0.02"}
        values: 0+800x20
      - series: hotrow_stage_duration_seconds_bucket{job="ads", instance="b", stage="fetch", le="+Inf"}
        values: 0+1000x20
    alert_rule_test:
      - alertname: HotrowQueueing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, instance: a}
            exp_annotations:
              summary: A tenth of the requests to a of ads wait 20ms or more for a batch.

  - name: A cache is too small only if a larger one would help, whatever an idle replica reports
    interval: 1m
    input_series:
      - series: hotrow_cache_predicted_hit_ratio{job="ads", model="m", size_factor="1"}
        values: 0.5x70
      - series: hotrow_cache_predicted_hit_ratio{job="ads", model="m", size_factor="2"}
        values: 0.75x70
      - series: hotrow_cache_predicted_hit_ratio{job="ads", model="m", size_factor="2", instance="idle"}
        values: NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN
      - series: hotrow_cache_predicted_hit_ratio{job="feed", model="m", size_factor="1"}
        values: 0.2x70
      - series: hotrow_cache_predicted_hit_ratio{job="feed", model="m", size_factor="2"}
        values: 0.25x70
    alert_rule_test:
      - alertname: HotrowCacheTooSmall
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, job: ads, model: m}
            exp_annotations:
              summary: With twice the cache, 25% more of the ids of m in ads would hit.

  - name: Unknown ids are reported by table
    interval: 1m
    input_series:
      - {series: 'hotrow_ids_total{job="ads", model="m", table="item"}', values: 0+1000x40}
      - {series: 'hotrow_unknown_ids_total{job="ads", model="m", table="item"}', values: 0+100x40}
      - {series: 'hotrow_ids_total{job="ads", model="m", table="user"}', values: 0+1000x40}
      - {series: 'hotrow_unknown_ids_total{job="ads", model="m", table="user"}', values: 0+40x40}
    alert_rule_test:
      - alertname: HotrowUnknownIds
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, model: m, table: item}
            exp_annotations: {summary: 10% of the ids for item of m in ads are not in the table.}

  - name: Versions may differ during a rollout, but not for long
    interval: 1m
    input_series:
      - {series: 'hotrow_model_version{job="ads", model="m", instance="a"}', values: 2x40}
      - {series: 'hotrow_model_version{job="ads", model="m", instance="b"}', values: 1x40}
      - {series: 'hotrow_model_version{job="feed", model="m", instance="a"}', values: 2x40}
      - {series: 'hotrow_model_version{job="feed", model="m", instance="b"}', values: 1x20 2x20}
    alert_rule_test:
      - alertname: HotrowVersionsDiffer
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, model: m}
            exp_annotations: {summary: The servers of ads differ on the version of m.}

  - name: A refused update is reported unless it is soon mended
    interval: 1m
    input_series:
      - {series: 'hotrow_refused_versions{job="ads", model="m"}', values: 0x20}
      - {series: 'hotrow_refused_deltas{job="ads", model="m"}', values: 1x20}
      - {series: 'hotrow_refused_versions{job="feed", model="m"}', values: 1x10 0x10}
      - {series: 'hotrow_refused_deltas{job="feed", model="m"}', values: 0x20}
    alert_rule_test:
      - alertname: HotrowUpdateRefused
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, model: m}
            exp_annotations: {summary: A version or a delta of m in ads is refused.}

  - name: A server that stops getting deltas is reported, and one that only trails is not
    interval: 1m
    input_series:
      - {series: 'hotrow_last_delta{job="ads", instance="a", model="m"}', values: 0+5x30}
      - {series: 'hotrow_last_delta{job="ads", instance="b", model="m"}', values: 0+5x4 20x25}
      - {series: 'hotrow_last_delta{job="feed", instance="a", model="m"}', values: 9+5x30}
      - {series: 'hotrow_last_delta{job="feed", instance="b", model="m"}', values: 9 9+5x29}
    alert_rule_test:
      - alertname: HotrowDeltasDiffer
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, model: m}
            exp_annotations: {summary: A server of ads lacks deltas of m that others have.}

  - name: A delta that waits for memory is reported, unless it is only during a load
    interval: 30s
    input_series:
      - {series: 'hotrow_waiting_delta_bytes{job="ads", model="m"}', values: 0x3 4096x10}
      - {series: 'hotrow_waiting_delta_bytes{job="feed", model="m"}', values: 0x6 4096x1 0x5}
    alert_rule_test:
      - alertname: HotrowDeltaWaitsForMemory
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: ads, model: m}
            exp_annotations: {summary: A delta of m in ads has new keys that do not fit in memory.}

  - name: A refused version is reported even if the model has no other
    interval: 1m
    input_series:
      - {series: 'hotrow_refused_versions{job="ads", model="m"}', values: 1x20}
    alert_rule_test:
      - alertname: HotrowUpdateRefused
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, model: m}
            exp_annotations: {summary: A version or a delta of m in ads is refused.}

  - name: A server that stops applying deltas is reported within 3 minutes, until it catches up
    interval: 15s
    input_series:
      - {series: 'hotrow_last_delta{job="ads", instance="a", model="m"}', values: 7x39 8x8}
      - {series: 'hotrow_deltas_behind{job="ads", instance="a", model="m"}', values: 0x9 1x29 0x8}
    alert_rule_test:
      - {alertname: HotrowDeltasBehind, eval_time: 4m}
      - alertname: HotrowDeltasBehind
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: ads, instance: a, model: m}
            exp_annotations: {summary: a of ads is late with 1 of the deltas of m.}
      - {alertname: HotrowDeltasBehind, eval_time: 10m}

  - name: A server that applies deltas more slowly than they come is reported
    interval: 15s
    input_series:
      - {series: 'hotrow_last_delta{job="ads", instance="a", model="m"}', values: 0+1x40}
      - {series: 'hotrow_deltas_behind{job="ads", instance="a", model="m"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: HotrowDeltasBehind, eval_time: 2m}
      - alertname: HotrowDeltasBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: ads, instance: a, model: m}
            exp_annotations: {summary: a of ads is late with 28 of the deltas of m.}

  - name: A server that keeps up is not reported, though it is behind at every scrape
    interval: 15s
    input_series:
      - {series: 'hotrow_last_delta{job="ads", instance="steady", model="m"}', values: 0+10x40}
      - {series: 'hotrow_deltas_behind{job="ads", instance="steady", model="m"}', values: 3x40}
      - series: hotrow_last_delta{job="ads", instance="new-version", model="m"}
        values: 900+10x15 0+10x24
      - {series: 'hotrow_deltas_behind{job="ads", instance="new-version", model="m"}', values: 3x40}
      - series: hotrow_last_delta{job="ads", instance="rolled-back", model="m"}
        values: 0+10x15 900+10x24
      - {series: 'hotrow_deltas_behind{job="ads", instance="rolled-back", model="m"}', values: 3x40}
      - series: hotrow_last_delta{job="ads", instance="paused", model="m"}
        values: 0+10x15 150x3 200+10x20
      - series: hotrow_deltas_behind{job="ads", instance="paused", model="m"}
        values: 3x15 13+10x3 3x20
      - {series: 'hotrow_last_delta{job="ads", instance="gone", model="m"}', values: 7x8 stale}
      - series: hotrow_deltas_behind{job="ads", instance="gone", model="m"}
        values: 0x4 1x3 stale
    alert_rule_test:
      - {alertname: HotrowDeltasBehind, eval_time: 1m}
      - {alertname: HotrowDeltasBehind, eval_time: 2m}
      - {alertname: HotrowDeltasBehind, eval_time: 3m}
      - {alertname: HotrowDeltasBehind, eval_time: 4m}
      - {alertname: HotrowDeltasBehind, eval_time: 5m}
      - {alertname: HotrowDeltasBehind, eval_time: 6m}
      - {alertname: HotrowDeltasBehind, eval_time: 7m}
      - {alertname: HotrowDeltasBehind, eval_time: 8m}
      - {alertname: HotrowDeltasBehind, eval_time: 9m}

  - name: Nor is it reported if it is scraped only once a minute
    interval: 1m
    input_series:
      - {series: 'hotrow_last_delta{job="ads", instance="steady", model="m"}', values: 0+40x10}
      - {series: 'hotrow_deltas_behind{job="ads", instance="steady", model="m"}', values: 3x10}
    alert_rule_test:
      - {alertname: HotrowDeltasBehind, eval_time: 1m}
      - {alertname: HotrowDeltasBehind, eval_time: 2m}
      - {alertname: HotrowDeltasBehind, eval_time: 5m}
      - {alertname: HotrowDeltasBehind, eval_time: 10m}

  - name: A version that stays unloaded is reported, but not a slow load
    interval: 1m
    input_series:
      - {series: 'hotrow_versions_behind{job="ads", instance="a", model="m"}', values: 1x60}
      - series: hotrow_versions_behind{job="ads", instance="b", model="m"}
        values: 1x29 0x9 1x20
    alert_rule_test:
      - {alertname: HotrowVersionsBehind, eval_time: 44m}
      - alertname: HotrowVersionsBehind
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, instance: a, model: m}
            exp_annotations: {summary: a of ads has not loaded the newest version of m.}

  - name: Rows that are newly left out are reported for a while, even if the last version had more
    interval: 1m
    input_series:
      - {series: 'hotrow_left_out_rows{job="ads", instance="a", model="m"}', values: 0x9 2x40}
      - {series: 'hotrow_left_out_rows{job="feed", instance="b", model="m"}', values: 50x9 2x40}
    alert_rule_test:
      - {alertname: HotrowRowsLeftOut, eval_time: 9m}
      - alertname: HotrowRowsLeftOut
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, model: m}
            exp_annotations: {summary: Rows of recent deltas of m in ads were left out.}
          - exp_labels: {severity: warning, job: feed, model: m}
            exp_annotations: {summary: Rows of recent deltas of m in feed were left out.}
      - {alertname: HotrowRowsLeftOut, eval_time: 45m}

  - name: Rows that were left out long ago are not reported at a restart or a new version
    interval: 1m
    input_series:
      - {series: 'hotrow_left_out_rows{job="ads", instance="a", model="m"}', values: 50x20}
      - series: hotrow_left_out_rows{job="ads", instance="restarted", model="m"}
        values: 50x4 stale 0 20 50x12
      - series: hotrow_left_out_rows{job="feed", instance="alone", model="m"}
        values: 50x4 stale _ _ 50x12
      - series: hotrow_left_out_rows{job="search", instance="new-version", model="m"}
        values: 50x9 0x10
    alert_rule_test:
      - {alertname: HotrowRowsLeftOut, eval_time: 1m}
      - {alertname: HotrowRowsLeftOut, eval_time: 7m}
      - {alertname: HotrowRowsLeftOut, eval_time: 10m}
      - {alertname: HotrowRowsLeftOut, eval_time: 20m}

  - name: A replaced version is reported for a while, but a restart is not
    interval: 1m
    input_series:
      - series: hotrow_replaced_versions_total{job="ads", instance="a", model="m"}
        values: 0x9 1x40
      - series: hotrow_replaced_versions_total{job="feed", instance="b", model="m"}
        values: 3x9 0x40
    alert_rule_test:
      - {alertname: HotrowVersionReplaced, eval_time: 9m}
      - alertname: HotrowVersionReplaced
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, model: m}
            exp_annotations: {summary: A version of m in ads changed while it was served.}
      - {alertname: HotrowVersionReplaced, eval_time: 45m}

  - name: Stray files are reported only if they stay
    interval: 1m
    input_series:
      - {series: 'hotrow_stray_files{job="ads", instance="a", model="m"}', values: 1x70}
      - {series: 'hotrow_stray_files{job="feed", instance="b", model="m"}', values: 1x30 0 1x38}
    alert_rule_test:
      - {alertname: HotrowStrayFiles, eval_time: 55m}
      - alertname: HotrowStrayFiles
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, job: ads, model: m}
            exp_annotations: {summary: The deltas of m in ads have stray files among them.}

  - name: A model with no version is reported, but not a first load or a rollout of slow loads
    interval: 1m
    input_series:
      - {series: 'hotrow_loaded_versions{job="ads", instance="a", model="empty"}', values: 0x60}
      - {series: 'hotrow_loaded_versions{job="ads", instance="a", model="m"}', values: 2x60}
      - {series: 'hotrow_loaded_versions{job="feed", instance="b", model="m"}', values: 0x29 1x30}
      - {series: 'hotrow_loaded_versions{job="feed", instance="c", model="m"}', values: 1x29 0x30}
    alert_rule_test:
      - {alertname: HotrowModelHasNoVersion, eval_time: 44m}
      - alertname: HotrowModelHasNoVersion
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads, instance: a, model: empty}
            exp_annotations: {summary: a of ads has no version of empty to serve.}

  - name: A server with no version of one model does not count as down or as differing
    interval: 1m
    input_series:
      - {series: 'hotrow_build_info{job="ads", instance="a"}', values: 1x40}
      - {series: 'hotrow_model_version{job="ads", instance="a", model="m"}', values: 1x40}
      - {series: 'hotrow_loaded_versions{job="ads", instance="a", model="new"}', values: 0x40}
      - {series: 'hotrow_model_version{job="ads", instance="b", model="new"}', values: 7x40}
    alert_rule_test:
      - {alertname: HotrowDown, eval_time: 35m}
      - {alertname: HotrowVersionsDiffer, eval_time: 35m}

  - name: A model's alerts end when it is removed
    interval: 1m
    input_series:
      - {series: 'hotrow_build_info{job="ads"}', values: 1x60}
      - {series: 'hotrow_model_version{job="ads", model="m"}', values: 1x60}
      - {series: 'hotrow_loaded_versions{job="ads", model="old"}', values: 0x50 stale}
      - {series: 'hotrow_refused_versions{job="ads", model="old"}', values: 1x50 stale}
      - series: hotrow_requests_total{job="ads", model="old", origin="client", code="UNAVAILABLE"}
        values: 0+100x50 stale
    alert_rule_test:
      - {alertname: HotrowDown, eval_time: 55m}
      - {alertname: HotrowModelHasNoVersion, eval_time: 52m}
      - {alertname: HotrowUpdateRefused, eval_time: 52m}
      - {alertname: HotrowErrors, eval_time: 56m}  # Its rate is taken over 5 minutes.

  - name: A refused config is reported unless it is soon corrected
    interval: 1m
    input_series:
      - {series: 'hotrow_config_refused{job="ads", instance="a"}', values: 1x20}
      - {series: 'hotrow_config_refused{job="ads", instance="b"}', values: 0x20}
      - {series: 'hotrow_config_refused{job="feed", instance="c"}', values: 1x10 0x10}
    alert_rule_test:
      - {alertname: HotrowConfigRefused, eval_time: 10m}
      - alertname: HotrowConfigRefused
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads}
            exp_annotations: {summary: The changed config is refused by 1 of the servers of ads.}

  - name: A needed restart is reported unless a rollout does it within an hour
    interval: 1m
    input_series:
      - {series: 'hotrow_config_restart_needed{job="ads", instance="a"}', values: 1x70}
      - {series: 'hotrow_config_restart_needed{job="ads", instance="b"}', values: 1x70}
      - {series: 'hotrow_config_restart_needed{job="feed", instance="c"}', values: 1x20 0x50}
      - {series: 'hotrow_config_restart_needed{job="feed", instance="d"}', values: 1x50 0x20}
    alert_rule_test:
      - {alertname: HotrowRestartNeeded, eval_time: 50m}
      - alertname: HotrowRestartNeeded
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: ads}
            exp_annotations:
              summary: The changed config needs a restart of 2 of the servers of ads.
