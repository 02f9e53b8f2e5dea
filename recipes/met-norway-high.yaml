# MET Norway's high-resolution fine-tune of the CERRA base: MEPS at 2.5 km inside N320, on a finer mesh.
#   tl-warmstart cerra-base.ckpt recipes/met-norway-high.yaml
# The dates are examples. Paths are relative to this file.
global: data/era5-n320.zarr
domains:
  meps: {dataset: data/meps.zarr, mesh_level: 10, margin_km: 11, loss_share: 0.25}
graph: {mesh_level: 7} # 'tl-graph cerra-base.ckpt <this file>' shows what is kept of the base's graph
split:
  train: [2020-02-05, 2022-05-31]
  validate: [2022-06-01, 2023-05-31]
# If 6e-6 was the rate of one Anemoi replica, multiply it by their number.
train: {steps: 5000, batch: 16, lr: 6.0e-6, warmup: 100}
precision: bf16
