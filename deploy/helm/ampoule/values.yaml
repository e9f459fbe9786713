# Required: the runtime's container image, from `cargo xtask dist`, as HOST/NAME@sha256:…
image: ""

# Required: the text of policy.toml. Give it with `--set-file policy=policy.toml`.
policy: ""
# Files that the policy names by a relative path, such as a trusted root, by name.
policyFiles: {}

# How often pods sync the catalogues that the policy follows, such as 5m. Each also syncs as it starts.
sync: ""
# In place of that, or beside it: tool images, as `ampoule pull` takes them. Each pod pulls and verifies them as it starts.
tools: []
# For a registry without TLS. The signatures are checked all the same.
plainHttp: false
# A secret of the type kubernetes.io/dockerconfigjson, for the runtime's image and the tools'.
registrySecret: ""

# A secret whose key `tokens` is a token file, as `ampoule token create` writes it. It is required
# unless every caller has a JWT.
tokenSecret: ""
# The text of the callers file. Give it with `--set-file callers=callers.toml`. Without it, every
# caller has every right.
callers: ""
# Mounts what a pod needs to fetch the keys of the cluster's own issuer, in /etc/ampoule/cluster.
serviceAccountCallers: false
# A secret of the type kubernetes.io/tls. Pods use a renewed certificate without a restart.
tlsSecret: ""
# A secret whose key `audit.key` signs every pod's log and receipts. Without it, each pod makes a
# key that is lost with the pod.
auditKeySecret: ""
# A ReadWriteMany claim, through which replicas share stored files. Without it, each pod has its own.
filesClaim: ""
# How long a file on that claim lasts, unless the callers file says otherwise.
keepFiles: 1d
# More volumes for the server, such as callers' folders and shares.
extraVolumes: []
extraVolumeMounts: []

# The URL of the policy's revocation list, if it has one. Pods fetch it again every minute.
revocations: ""

# What curl may reach, as `--allow-host` takes it. With `callers`, that file says so instead.
allowHosts: []
# More flags for `ampoule serve`, and more variables, as for the secrets in a policy.
extraArgs: []
extraEnv: []

# The resource under which a device plugin offers /dev/kvm. With none, calls use gVisor.
kvmResource: devices.kubevirt.io/kvm

# Calls that one pod runs at once, and how long each may take. A drain waits that long too.
concurrency: 4
timeoutSeconds: 60

# Each running call may use as much memory as its image allows, which for jq is 1 GiB.
resources:
  requests: { cpu: "2", memory: 2Gi }
  limits: { memory: 6Gi }

# The usual profiles forbid the namespaces and mounts that the jail is made of.
seccompProfile: { type: Unconfined }
appArmorProfile: { type: Unconfined }

replicas: 2
autoscaling:
  enabled: true
  maxReplicas: 10
  cpuPercent: 70

# Pods go to amd64 nodes. With the arm64 container image, set `kubernetes.io/arch: arm64` here.
nodeSelector: {}
tolerations: []
podAnnotations: {}
