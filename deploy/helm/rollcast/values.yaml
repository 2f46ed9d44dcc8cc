# The run's settings, as in a config file (docs/settings.md), or else the name of a preset.
config: {}
preset: ""

learner:
  # Required: where you pushed the image of deploy/docker/learner.Dockerfile, with its tag.
  image: ""
  # More flags, such as [--steps=1e7]. They beat the config and the preset.
  args: []
  # Of nvidia.com/gpu, in each pod. With 0, it trains on the CPU.
  gpus: 1
  # Ranks in each pod. With 0, there is one for each GPU, or one on the CPU.
  processes: 0
  # More than one need Kubernetes 1.31, and a bucket or a volume that all can mount.
  pods: 1
  # Failures after which the run is given up. Evictions do not count.
  retries: 6
  # Time to finish an update and save a checkpoint when the pod is evicted.
  terminationGracePeriodSeconds: 120
  # Of each pod. These suit one rank. A replay needs more memory, and room in `storage`.
  resources:
    requests: {cpu: "2", memory: 4Gi}
  # Such as a tracker's WANDB_API_KEY. The image then needs the build argument EXTRAS=wandb.
  env: []
  serviceAccountName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

actors:
  # Required: the image of deploy/docker/actor.Dockerfile, or your own with `actor` and `sh` in it.
  image: ""
  # More flags, such as [--trust-learner].
  args: []
  # Pods. `helm upgrade` can change this while the run goes on.
  replicas: 4
  # Actors in each pod, and threads in each of those. Ask for their product in cores.
  # `processes: auto` fills the pod's CPU limit, or the whole node if the pod has none.
  processes: 1
  threads: 1
  # Failures for each pod, on average, after which all actors are given up. Evictions do not count.
  retries: 3
  resources:
    requests: {cpu: "1", memory: 512Mi}
  env: []
  serviceAccountName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

imagePullSecrets: []

token:
  # A Secret with the key `token`. Without one, the chart makes its own and keeps it across
  # upgrades. Tools that only render the chart cannot keep it, so give them one.
  existingSecret: ""

storage:
  # The run is kept in a volume, which outlives the release...
  size: 20Gi
  storageClassName: ""
  # Several learner pods need ReadWriteMany.
  accessMode: ReadWriteOnce
  existingClaim: ""
  # ...unless this names a bucket.
  s3:
    # Such as s3://bucket/prefix.
    url: ""
    # A Secret of AWS_* variables. Without one, give the learner a service account with a role.
    existingSecret: ""

networkPolicy:
  enabled: true
  # Peers, besides the release's own actors, that may reach the ranks' gRPC ports.
  actorsFrom: []
  # Peers that may read the metrics. The default is every pod of the cluster.
  metricsFrom:
    - namespaceSelector: {}

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  # Those by which your Prometheus selects its ServiceMonitors.
  labels: {}

# Runs as many actors as would still shorten the run, in place of `actors.replicas`.
# Needs KEDA, and the ServiceMonitor.
autoscaling:
  enabled: false
  # Such as http://prometheus-operated.monitoring:9090.
  prometheusUrl: ""
  maxReplicas: 64
