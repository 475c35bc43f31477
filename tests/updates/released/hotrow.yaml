poll_interval: 10ms
models:
  - {name: folder, checkpoint: versions}
  - {name: file, checkpoint: packed.safetensors}
