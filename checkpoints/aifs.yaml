# A model of the shape of ECMWF's AIFS Single 1.0: N320 data, and a transformer on O96. Its variables are MLPP-47,
# which are fewer than that model's.
#   tl-plan checkpoints/aifs.yaml device=cuda precision=bf16 train.memory_limit=80GB
checkpoint: AIFS
global: ../datasets/n320.yaml
graph: {mesh: o96, encoder_cutoff: 0.6, encoder_neighbours: 64, decoder_neighbours: 3}
model: {processor: transformer, window: 1120, channels: 1024, heads: 16, layers: 16, learned_channels: 8}
variables: {set: [MLPP-47]}
