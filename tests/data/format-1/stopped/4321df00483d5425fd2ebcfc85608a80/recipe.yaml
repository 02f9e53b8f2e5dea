global: "/tmp/tlkit-release/global.zarr"
domains:
  alps:
    dataset: "/tmp/tlkit-release/region.zarr"
    thinning: 1
    mesh_level: 3
    margin_km: 364.0
    loss_share: 0.25
    min_distance_km: 0.0
    weight: "auto"
graph:
  mesh: "icosahedron"
  mesh_level: 1
  lowest_level: 1
  encoder_neighbours: 6
  encoder_cutoff: 0.0
  decoder_neighbours: 3
loss:
  function: "auto"
ensemble:
  members: 1
  alpha: 0.95
data:
  missing_inputs: "error"
  check_statistics: true
split:
  train: ["2001-01-01T00:00:00", "2001-01-03T23:59:59"]
  validate: ["2001-01-04T00:00:00", "2001-01-04T23:59:59"]
train:
  steps: 400
  batch: 1
  memory_limit: "auto"
  tile: "auto"
  lr: 0.001
  min_lr: 3.0e-7
  warmup: "auto"
  learned_lr_factor: "auto"
  edge_lr_factor: "auto"
  attention_lr_factor: "auto"
  noise_lr_factor: "auto"
  lora_rank: 2
  lora_scale: 1.0
  average: 0.9
  weight_decay: 0.01
  beta1: 0.9
  beta2: 0.95
  clip: 32.0
  clip_norm: 0.0
  keep_moments: false
  rollout: 1
  rollout_start: "auto"
  rollout_every: "auto"
  seed: 1
  validate_every: 1000
  validate_rollout: "auto"
  validate_samples: 0
  patience: 0
  checkpoint_every: 1000
  checkpoint_minutes: 30.0
  keep_last: 1
parallel:
  shards: "auto"
  member_groups: "auto"
  shard_optimiser: false
mlflow:
  live: true
  log_checkpoints: false
output: "/tmp/tlkit-release/stopped"
device: "auto"
precision: "fp32"
threads: 0
