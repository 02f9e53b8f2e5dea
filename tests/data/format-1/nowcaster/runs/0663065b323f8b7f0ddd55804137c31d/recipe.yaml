domains:
  home:
    dataset: "/tmp/tlkit-release/radar.nc"
    weight: "auto"
    zr_a: "auto"
    zr_b: "auto"
    pixel_km: "auto"
nowcast:
  part: "denoiser"
  constraint: "intensity"
  context: 2
  frames: 2
  crop: 16
  timestep: "600s"
  pixel_km: 2.0
  predicts: "velocity"
  normalise_latents: true
  augment: true
  guidance: 50.0
vae:
  widths: ["8", "8", "8"]
  blocks: 1
  latent_channels: 2
  groups: 2
  discriminator_channels: 4
  loss: "l1"
  kl_weight: 1.0e-6
  adversarial_start: 50000
  adversarial_weight: 0.5
denoiser:
  channels: 8
  depth: 1
  heads: 2
  groups: "auto"
  pattern: "axial"
  dropout: 0.1
alignment:
  channels: 8
  depth: 1
  heads: 2
  groups: "auto"
  pattern: "axial"
  dropout: 0.1
train:
  steps: 2
  batch: 2
  memory_limit: "auto"
  tile: "auto"
  lr: 0.003
  min_lr: 3.0e-7
  warmup: 0
  lora_rank: 0
  lora_scale: 1.0
  average: 0.0
  weight_decay: 0.01
  beta1: 0.9
  beta2: 0.95
  clip: 32.0
  clip_norm: 0.0
  keep_moments: false
  seed: 1
  validate_every: 1000
  validate_samples: 2
  patience: 0
  checkpoint_every: 1000
  checkpoint_minutes: 30.0
  keep_last: 1
parallel:
  shard_optimiser: false
mlflow:
  live: true
  log_checkpoints: false
output: "/tmp/tlkit-release/nowcaster/runs"
device: "auto"
precision: "fp32"
threads: 0
