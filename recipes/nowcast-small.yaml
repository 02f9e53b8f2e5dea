# A nowcaster for 2 CPU cores: an hour ahead at 4 km, from two radar networks whose batches alternate.
#   tl-train recipes/nowcast-small.yaml domains.knmi.dataset=FOLDER domains.fmi.dataset=FOLDER
domains:
  knmi: {dataset: data/radar-knmi, weight: 1}
  fmi: {dataset: data/radar-fmi, weight: 1}
split: {validate: 2017-05-09}
nowcast: {context: 3, frames: 6, crop: 32, timestep: 10m, pixel_km: 4, predicts: velocity}
vae: {widths: [16, 32, 32], blocks: 1, latent_channels: 4, groups: 4, adversarial_weight: 0}
denoiser: {channels: 32, depth: 1, heads: 2, dropout: 0}
alignment: {channels: 16, heads: 2, dropout: 0}
train: {batch: 16, lr: 2e-3, clip_norm: 1, validate_every: 500}
stages:
  vae:
    nowcast.part: vae
    train.steps: 1200
  alignment:
    nowcast.part: alignment
    train.steps: 700
  denoiser:
    nowcast.part: denoiser
    train: {steps: 2000, average: 0.99}
