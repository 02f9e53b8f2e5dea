# AEMET's fine-tune: HARMONIE at 2.5 km over Iberia, with every point.
#   tl-warmstart cerra-base.ckpt recipes/aemet-iberia.yaml
# tl-plan with the same words shows what it needs, and mpirun or recipes/slurm.sh spreads it over GPUs.
# The dates and the schedule are examples. Paths are relative to this file.
global: data/era5-o96.zarr
domains:
  iberia:
    dataset: data/iberia.zarr
    thinning: 1
    mesh_level: 10 # edges of about 7 km
    margin_km: 11
    loss_share: 0.25
graph: {mesh_level: 5, encoder_neighbours: 12}
split:
  train: [2021-09-01, 2023-12-31]
  validate: [2024-01-01, 2024-12-31]
train: {steps: 5000, batch: 16, lr: 6.0e-6, warmup: 100}
precision: bf16
