image:
  # Where you pushed the image of deploy/Containerfile.
  repository: baton
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# As `-m`: hf:owner/name[:quant], or a path in one of head.volumeMounts. Empty: the default model.
model: ""
# Tokens in the KV pool. It is fixed here so that it does not depend on which workers came first.
contextTokens: 8192

# The file that `baton key` makes. Give one of the two.
clusterKey:
  # A Secret that has it as `cluster.key`.
  existingSecret: ""
  # The file itself, with --set-file.
  file: ""

# Secrets with the API's keys as `api-key`, and with a Hugging Face token as `token`.
apiKeySecret: ""
huggingFaceSecret: ""

service:
  type: ClusterIP
  port: 9337

# How long requests wait for workers, and how long a stopping pod may finish its requests.
recoveryWaitSeconds: 120
drainSeconds: 60

head:
  # How long the first start may take, downloads included.
  startupSeconds: 7200
  # Further flags of `baton serve`.
  args: []
  cache:
    # Holds the model, and the KV store in up to a sixth of its size. Without persistence, each new
    # pod starts with neither.
    persistent: true
    sizeGi: 100
    storageClass: ""
  gpu:
    count: 0
    resource: nvidia.com/gpu
    runtimeClass: ""
  # Baton plans within the memory limit, or else within what is free on the node.
  resources: {}
  env: []
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
  # Empty: a node that has no other pod of this release, if there is one.
  affinity: {}

workers:
  replicas: 2
  # Further flags of `baton worker`.
  args: []
  cache:
    # Holds layers, up to nine tenths of its size.
    persistent: true
    sizeGi: 50
    storageClass: ""
  gpu:
    count: 0
    resource: nvidia.com/gpu
    runtimeClass: ""
  resources: {}
  env: []
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
