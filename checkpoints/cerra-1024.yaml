# KNMI's stretched-grid base, of 246 million parameters. The number of heads is assumed.
#   tl-plan checkpoints/cerra-1024.yaml domains.iberia.dataset=datasets/iberia.yaml domains.iberia.mesh_level=10
checkpoint: CERRA-1024
global: ../datasets/o96.yaml
domains:
  cerra: {dataset: ../datasets/cerra.yaml, mesh_level: 9, margin_km: 11, loss_share: 0.25}
graph: {mesh_level: 5, encoder_neighbours: 12, decoder_neighbours: 3}
model: {channels: 1024, heads: 16, layers: 16, learned_channels: 0}
variables: {set: [MLPP-47]}
