image:
  # Where you pushed the image of deploy/Containerfile.
  repository: baton
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# As `-m`: hf:owner/name[:quant], or a path in one of head.volumeMounts. Empty: the default model.
model: ""
# Several models, each loaded when it is asked for. Each has the keys of `baton serve`, such as
#   coder: {model: "hf:owner/name:Q4_K_M", ctx-size: 65536}
models: {}
# The same for every model in a folder of head.volumeMounts.
modelsDir: ""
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
# After that, for the last receipts and spans.
flushSeconds: 30

head:
  # How long the first start may take, downloads included.
  startupSeconds: 7200
  # Further flags of `baton serve`.
  args: []
  cache:
    # Holds the models. Without persistence, each new pod downloads them again.
    persistent: true
    sizeGi: 100
    storageClass: ""
  kvStore:
    # Holds conversations, up to nine tenths of its size. It wants a fast disk. 0 turns it off.
    persistent: true
    sizeGi: 20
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
