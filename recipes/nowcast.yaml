# The default nowcaster: an hour ahead at 2 km, from the hour before. It learns from a week of radar in minutes on a CPU.
#   tl-train recipes/nowcast.yaml domains.radar.dataset=FOLDER split.validate=2024-06-30
domains:
  radar: {dataset: data/radar}
nowcast: {part: evolution, context: 7, frames: 6, crop: 64, timestep: 10m, pixel_km: 2}
train: {steps: 1000, weight_decay: 0.1, clip_norm: 1, validate_every: 500, validate_samples: 256}
