# A small global model of the simulated planet. `make demo` runs:
#   tl-dataset simulate --output build/demo
#   tl-train recipes/demo-base.yaml
global: ../build/demo/global.zarr # paths are relative to this file
graph: {mesh_level: 3}
model: {channels: 64, heads: 4, layers: 4}
variables: {diagnostic: []} # by default, precipitation is no input
# Smooth fields change little in a step, so their errors need more weight to count.
loss:
  weights: {msl: 4, z_500: 30, t_850: 30, 2t: 10, tp: 1}
split:
  train: [2001-01-01, 2001-04-15]
  validate: [2001-04-16, 2001-04-30]
train: {steps: 1000, batch: 2, lr: 3.0e-3, warmup: 50}
output: ../build/demo/base
