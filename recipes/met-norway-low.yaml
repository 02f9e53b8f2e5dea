# MET Norway's low-resolution fine-tune of the CERRA base: MEPS at 2.5 km inside O96, on the base's mesh levels.
#   tl-warmstart cerra-base.ckpt recipes/met-norway-low.yaml
# The dates are examples. Paths are relative to this file.
global: data/era5-o96.zarr
domains:
  meps: {dataset: data/meps.zarr, mesh_level: 9, margin_km: 11, loss_share: 0.25}
graph: {mesh_level: 5}
split:
  train: [2020-02-05, 2022-05-31]
  validate: [2022-06-01, 2023-05-31]
# If 6e-6 was the rate of one Anemoi replica, multiply it by their number.
train: {steps: 5000, batch: 16, lr: 6.0e-6, warmup: 100}
precision: bf16
