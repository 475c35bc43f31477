# docs/deployment.md walks through these. At the least, set `config.models` and `model`.

# Objects are named after the release, unless this gives another name.
nameOverride: ""
clusterDomain: cluster.local

image:
  repository: hotrow
  variant: cpu  # cpu, cuda or rocm
  tag: ""       # By default the chart's version and the variant, as in 0.1.0-cpu.
  pullPolicy: IfNotPresent
  pullSecrets: []

shards: 1
replicas: 2  # Of each shard.
# Lets an upgrade change `shards`, though lookups then fail until every pod has been replaced.
reshardInPlace: false

# hotrow's config file, passed through. The chart adds the addresses, `shards`, `tls` and the drain
# times. Checkpoints are under /models, and a cache's state_file goes under /state.
config:
  device: cpu
  max_connection_age: 5m  # So that clients reconnect, and find new replicas.
  models: []

# What an upgrade does when it changes only config.models, config.default_model or config.log_level.
#   false  It replaces the pods one at a time, which needs no spare memory.
#   true   The running pods reload the config. They load added and changed models beside those that
#          they are serving, so the memory limit must hold both.
# A change to any other key of `config`, or to this value, replaces the pods.
reloadModels: false

# What is at /models.
model:
  # Any volume source, such as {persistentVolumeClaim: {claimName: models, readOnly: true}}.
  volume: {}
  # A container that fills /models first: image, command, env and so on. It can also write to /tmp.
  # Without `volume`, each pod has an emptyDir.
  initContainer: {}
  # What the NetworkPolicy lets a pod reach if it has that container.
  egress:
    - ports: [{port: 443}]

# What is at /state. An emptyDir outlives a container, and a claim outlives its pod too.
warmStart:
  persistent: false
  size: 1Gi
  storageClassName: ""

tls:
  secretName: ""    # Turns TLS on. The Secret holds tls.crt, tls.key and ca.crt.
  clientAuth: none  # `required` for mutual TLS.
  peerName: ""      # A name in the certificate; by default NAME.NAMESPACE.svc.

# How long a pod may take to load its models before it is restarted.
startupSeconds: 1800
# How long the cluster's DNS may cache a name. No pod is ready sooner, or a rollout could replace
# all of a shard's replicas before the other shards can learn of any.
dnsCacheSeconds: 30
drain:
  delaySeconds: 10    # A stopping pod serves on for this long, while its endpoint is removed.
  timeoutSeconds: 20  # Its clients then have this long to read their replies.

# hotrow takes its thread count from the CPU limit.
resources:
  limits: {cpu: 2, memory: 4Gi}

service:
  type: ClusterIP
  headless: false  # For clients that balance each call themselves, with dns:/// and round_robin.
  annotations: {}

# For each shard, in place of `replicas`.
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
    scaleDown: {stabilizationWindowSeconds: 600}  # A replica is slow to get back.

# How many of a shard's replicas may be evicted at once.
maxUnavailable: 1

# A shard's replicas are spread over these. DoNotSchedule makes that a rule.
spread:
  kubernetes.io/hostname: ScheduleAnyway
  topology.kubernetes.io/zone: ScheduleAnyway

networkPolicy:
  enabled: true
  clients:  # Who may look up, besides the release's own pods. An empty list is nobody.
    - podSelector: {}
  scrapers:  # Who may read the metrics.
    - namespaceSelector: {}

monitoring:
  serviceMonitor: false  # Needs the Prometheus Operator, as `alerts` does.
  interval: 15s
  labels: {}     # Those by which your Prometheus selects monitors and rules.
  alerts: ""     # --set-file monitoring.alerts=deploy/monitoring/alerts.yaml
  dashboard: ""  # --set-file monitoring.dashboard=deploy/monitoring/dashboard.json

# The Job that `helm test` runs.
loadTest:
  args: [--duration=30s, --connections=8, --concurrency=16, --max-errors=0]
  tlsSecretName: ""  # Its certificate under mutual TLS; by default the servers'.
  resources:
    limits: {cpu: 2, memory: 1Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# For the servers' pods.
podLabels: {}
podAnnotations: {}
serviceAccountName: ""
runtimeClassName: ""
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations: []
