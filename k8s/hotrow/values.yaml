# You must set `config.models` and `model`. docs/deployment.md has examples.

# The name of the Kubernetes objects. The default is the name of the release.
nameOverride: ""
clusterDomain: cluster.local

image:
  repository: hotrow
  variant: cpu  # cpu, cuda or rocm
  tag: ""       # The default is the chart's appVersion and the variant, as in 0.1.0-cpu.
  pullPolicy: IfNotPresent
  pullSecrets: []

shards: 1    # How many parts the tables are divided into. Each shard is one StatefulSet.
replicas: 2  # How many pods serve each shard.
# Allows an upgrade to change `shards`. Lookups then fail until every pod has been replaced.
reshardInPlace: false

# The contents of hotrow's config file (docs/configuration.md). The chart sets the listen addresses,
# `shards`, `tls`, `drain_delay` and `drain_timeout` itself, and refuses them here. Each checkpoint
# and dense half must be under /models, and each cache's state_file under /state. Quote a name that
# YAML could read as a boolean or a number, such as "y", "no" or "007".
config:
  device: cpu
  max_connection_age: 5m  # Makes clients reconnect, which is how they find new replicas.
  models: []

# What an upgrade does when it changes only config.models, config.default_model or config.log_level.
#   false  It replaces the pods one at a time, which needs no spare memory.
#   true   The running pods reload the config. They load added and changed models beside those that
#          they are serving, so the memory limit must hold both.
# A change to any other key of `config`, or to this value, replaces the pods.
reloadModels: false

# Where the files under /models come from. Set `bucket.url`, or `volume`, `initContainer` or both.
model:
  # Any volume source, such as {persistentVolumeClaim: {claimName: models, readOnly: true}}.
  volume: {}
  # A container (image, command, env and so on) that fills /models before the server starts. It can
  # also write to /tmp. If `volume` is not set, /models is an emptyDir in each pod.
  initContainer: {}
  # Keeps each pod's /models in step with a bucket (docs/buckets.md). /models is then an emptyDir,
  # unless `volume` gives an emptyDir or an ephemeral volume of your own.
  bucket:
    url: ""  # s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX
    # These three reach only rclone's containers. For workload identity, set serviceAccountName.
    envFrom: []          # Such as [{secretRef: {name: bucket}}].
    env: []              # Such as [{name: AWS_ENDPOINT_URL, value: "https://s3.example"}].
    filesSecretName: ""  # A Secret to mount at /credentials.
    intervalSeconds: 2   # The pause between looks at the bucket.
    maxLagSeconds: 0     # If not 0, a pod that has failed to sync for this long is not ready.
    versions: 0          # How many of each model's newest versions to copy. 0 is all.
    image: rclone/rclone:1.73.3
    resources:  # Requests below the limits would take the pod out of the Guaranteed class.
      limits: {cpu: 500m, memory: 512Mi}
  # If it is null, the servers' pods may connect to anything. A list of NetworkPolicy egress rules,
  # even an empty one, limits them to each other, DNS and what the rules allow. That limit also
  # applies to the init container and to sidecars, such as a bucket mount's or a mesh's.
  egress: null

# A CronJob that folds each model's deltas into a snapshot (docs/updates.md). It mounts
# `model.volume` writable, even if that says readOnly. The servers still mount it read-only.
# With `model.bucket`, it folds a copy of its own, and sends the result to the bucket.
fold:
  schedule: ""  # In cron's format, such as "0 * * * *". If it is empty, there is no CronJob.
  models: []    # Names from config.models. The default is all. Each needs a folder of versions.
  prune: true   # Also removes the deltas that the previous snapshot covers.
  deadlineSeconds: 21600  # A job is stopped after this long, so that it cannot block later ones.
  # Each model has a container with these resources. The memory must hold the model's id maps.
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {cpu: 2, memory: 2Gi}
  # Credentials that can write to the bucket. Each one that is set replaces that of model.bucket.
  bucket: {envFrom: [], env: [], filesSecretName: ""}
  # Keys that replace those of the top-level podSecurityContext. The job must be able to write in
  # the versions' folders, so set runAsUser to their owner unless its group can write there.
  podSecurityContext: {}
  podLabels: {}
  podAnnotations: {}
  serviceAccountName: ""
  priorityClassName: ""
  nodeSelector: {}
  affinity: {}
  tolerations: []

# The volume at /state, where each cache records its hot rows so that it can start warm.
warmStart:
  # false gives an emptyDir, which survives a restart of the container. true gives each replica a
  # PersistentVolumeClaim, which also survives the replacement of its pod.
  persistent: false
  size: 1Gi
  storageClassName: ""

tls:
  secretName: ""    # Turns TLS on. The Secret holds tls.crt, tls.key and ca.crt.
  clientAuth: none  # `required` turns on mutual TLS.
  peerName: ""      # The name to expect in a server's certificate. Default: NAME.NAMESPACE.svc.

# How long a pod may take to load its models and apply their deltas before it is restarted.
startupSeconds: 1800
# How long the cluster's DNS may cache a name. A new pod is not marked ready before this time has
# passed, so that the other shards can find it before the next replica stops. With
# service.headless, a stopping pod also keeps serving this much longer, for the clients' sake.
dnsCacheSeconds: 30
drain:
  delaySeconds: 10    # A stopping pod keeps serving this long, while its endpoint is removed.
  timeoutSeconds: 20  # Its clients then have this long to finish their calls.

# hotrow takes its thread count from the CPU limit.
resources:
  limits: {cpu: 2, memory: 4Gi}

service:
  type: ClusterIP
  headless: false  # Set it if clients balance each call themselves (dns:/// and round_robin).
  annotations: {}

# Gives each shard a HorizontalPodAutoscaler. `replicas` is then ignored.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    scaleUp: {stabilizationWindowSeconds: 60}     # Loading a model takes all of a pod's CPUs.
    scaleDown: {stabilizationWindowSeconds: 600}  # A removed replica is slow to start again.

# How many of a shard's replicas may be evicted at once.
maxUnavailable: 1

# The node labels over which each shard's replicas are spread. ScheduleAnyway makes the spread a
# preference, and DoNotSchedule makes it a requirement.
spread:
  kubernetes.io/hostname: ScheduleAnyway
  topology.kubernetes.io/zone: ScheduleAnyway

networkPolicy:
  enabled: true
  clients:  # Who may send requests, besides the release's own pods. An empty list admits nobody.
    - podSelector: {}
  scrapers:  # Who may read the metrics.
    - namespaceSelector: {}

monitoring:
  serviceMonitor: false  # This and `alerts` need the Prometheus Operator.
  interval: 15s
  labels: {}     # The labels by which your Prometheus selects ServiceMonitors and PrometheusRules.
  alerts: ""     # --set-file monitoring.alerts=deploy/monitoring/alerts.yaml
  dashboard: ""  # --set-file monitoring.dashboard=deploy/monitoring/dashboard.json

# The Job that `helm test` runs. Add --score to its args to test a model's dense half too.
loadTest:
  args: [--duration=30s, --connections=8, --concurrency=16, --max-errors=0]
  tlsSecretName: ""  # The Secret with its TLS files. The default is tls.secretName.
  podLabels: {}
  podAnnotations: {}
  resources:
    limits: {cpu: 2, memory: 1Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# These apply to the servers' pods, and not to those of the load test or of folds.
podLabels: {}
podAnnotations: {}
serviceAccountName: ""
runtimeClassName: ""
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations: []
