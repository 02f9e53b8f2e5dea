# A global model of about a billion parameters. All but its grid and its width is assumed.
#   tl-plan checkpoints/n320-2176.yaml device=cuda precision=bf16 train.memory_limit=80GB
checkpoint: n320-2176
global: ../datasets/n320.yaml
graph: {mesh_level: 6, encoder_neighbours: 12, decoder_neighbours: 3}
model: {channels: 2176, heads: 16, layers: 16, learned_channels: 0}
variables: {set: [MLPP-47]}
