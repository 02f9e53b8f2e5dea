# Europe at 2.5 degrees in a 5 degree ERA5 base, on a short schedule. With train=null it takes the defaults.
#   tl-warmstart $B/last.ckpt recipes/era5-europe.yaml global=$B/global.zarr domains.europe.dataset=$B/europe.zarr
domains:
  europe: {mesh_level: 4, margin_km: 300, loss_share: 0.25}
split:
  train: [2025-12-01, 2026-01-31]
  validate: [2026-02-01, 2026-02-28]
train: {steps: 150, batch: 2, lr: 1.0e-3, warmup: 10}
