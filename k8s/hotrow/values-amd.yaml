# One AMD GPU for each pod. The nodes need AMD's device plug-in.
image:
  variant: rocm
config:
  device: hip  # For two GPUs in a pod, use "hip:0,1" and a GPU limit of 2.
resources:
  # Mapped and cached tables are kept in host memory, so they count against the memory limit.
  limits: {cpu: 4, memory: 32Gi, amd.com/gpu: 1}
tolerations:
  - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
podSecurityContext:
  # A pod must be in the group that owns /dev/kfd on its node. That is `video`, which is 44 on
  # Debian and Ubuntu, or `render`, whose number varies. `stat -c %g /dev/kfd` prints the number.
  supplementalGroups: [44]
