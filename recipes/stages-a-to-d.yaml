# From nothing to a regional model in four stages, after Nipen et al. (2024).
#   tl-train recipes/stages-a-to-d.yaml
#   tl-train --resume <the id of any stage>
# Steps, rates and dates are examples in the spirit of that paper, not its exact values.
# Keys up here hold for all stages. A stage takes its weights, data and graph from the one before.
model: {channels: 1024, heads: 16, layers: 16}
variables: {set: MLPP-47}
train: {batch: 16}
precision: bf16
split:
  train: [1979-01-01, 2021-12-31]
  validate: [2022-01-01, 2022-12-31]
stages:
  a: # the globe at 100 km
    global: data/era5-o96.zarr
    graph: {mesh_level: 5}
    train: {steps: 200000, lr: 1.0e-3, warmup: 1000}
  b: # the globe at 31 km
    global: data/era5-n320.zarr
    graph: {mesh_level: 7}
    train: {steps: 15000, lr: 1.0e-4, warmup: 1000}
  c: # with the region at 2.5 km; only the dates that both datasets have are used
    domains:
      meps: {dataset: data/meps.zarr, mesh_level: 10, margin_km: 11, loss_share: 0.33}
    train: {steps: 5000, lr: 1.0e-4, warmup: 200}
  d: # a short rollout to 24 hours
    train: {steps: 300, lr: 1.0e-5, warmup: 20, rollout: 4, rollout_start: 2}
