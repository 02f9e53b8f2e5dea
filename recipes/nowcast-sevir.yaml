# PreDiff at the size of its paper, on SEVIR: 7 frames in and 6 out, 10 minutes apart, of 128 x 128 pixels of 3 km.
#   mpirun -n 4 tl-train recipes/nowcast-sevir.yaml
# The networks' sizes are the defaults. The paper's authors trained for 45 days on 4 GPUs.
domains:
  sevir: {dataset: data/sevir}
nowcast: {timestep: 10m, pixel_km: 3, normalise_latents: false}
split:
  train: [2017, 2018]
  validate: [2019-01-01, 2019-05-31]
train: {validate_every: 5000, validate_samples: 1024, weight_decay: 1e-5, beta2: 0.999}
stages:
  vae:
    nowcast.part: vae
    train: {steps: 100000, batch: 512, lr: 5e-6, min_lr: 5e-6, warmup: 0, beta1: 0.5, beta2: 0.9, weight_decay: 0}
  alignment:
    nowcast.part: alignment
    train: {steps: 40000, batch: 128, lr: 1e-3, min_lr: 1e-6, warmup: 4000, clip_norm: 1}
  denoiser:
    nowcast.part: denoiser
    train: {steps: 500000, batch: 64, lr: 1e-3, min_lr: 1e-6, warmup: 50000, clip_norm: 1, average: 0.9999}
