# A stretched base like KNMI's: CERRA at 5.5 km inside ERA5 at O96.
#   tl-train recipes/knmi-cerra-base.yaml
# Grids, levels, width, steps, batch, rate and share are those of KNMI's run, which took 64 A100 for two
# weeks. The variables and dates are examples. Paths are relative to this file.
global: data/era5-o96.zarr # its statistics normalise the region too
domains:
  cerra: {dataset: data/cerra.zarr, mesh_level: 9, margin_km: 11, loss_share: 0.25}
graph: {mesh_level: 5, encoder_neighbours: 12, decoder_neighbours: 3}
# Without learned node and edge rows, the weights carry over to any graph as they are.
model: {channels: 1024, heads: 16, layers: 16, learned_channels: 0}
variables: {set: MLPP-47}
split:
  train: [1984-09-01, 2019-12-31]
  validate: [2020-01-01, 2020-12-31]
# The effective rate: Anemoi's 1.25e-4 for each of 16 replicas.
train: {steps: 260000, batch: 16, lr: 2.0e-3, warmup: 1000}
precision: bf16
