# Three bodies that attract each other, and a network that steers their nowcasts to conserve energy.
#   tl-dataset nbody --output nbody.nc
#   tl-train recipes/nowcast-nbody.yaml domains.bodies.dataset=nbody.nc
#   tl-nowcast RUN --conserve-energy --output bodies.nc
domains:
  bodies: {dataset: data/nbody.nc}
split: {validate: [2005-01-01, 2005-12-31]}
nowcast: {context: 2, frames: 4, crop: 32, predicts: velocity, constraint: energy, augment: false, guidance: 3}
vae: {widths: [8, 16, 32], blocks: 1, latent_channels: 4, groups: 4, loss: l2, kl_weight: 1e-4, adversarial_weight: 0}
denoiser: {channels: 32, depth: 1, heads: 2, dropout: 0}
alignment: {channels: 16, heads: 2, dropout: 0}
train: {batch: 16, lr: 2e-3, clip_norm: 1, validate_every: 500, validate_samples: 128}
stages:
  vae:
    nowcast.part: vae
    train.steps: 800
  alignment:
    nowcast.part: alignment
    train.steps: 6000
  denoiser:
    nowcast.part: denoiser
    train: {steps: 2000, average: 0.99}
