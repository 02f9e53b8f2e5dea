# A seed: a small config of Anemoi's, with interpolations.
data:
  timestep: 6h
  forcing: [lsm]
  processors:
    normalizer: {_target_: anemoi.InputNormalizer, config: {default: mean-std, max: [z]}}
dataloader:
  dataset: {cutout: [{dataset: "${hardware.paths.data}/a", thinning: 2}, b]}
  batch_size: {training: 2}
  limit_batches: {training: 10, validation: 1}
  training: {dataset: "${..dataset}", start: 2020, end: 2021}
hardware: {paths: {data: "${oc.env:NOWHERE,d}"}, num_nodes: "${oc.decode:2}", accelerator: cpu}
graph:
  nodes:
    data: {attributes: {area_weight: {_target_: anemoi.UniformWeights}}}
    hidden: {node_builder: {_target_: anemoi.StretchedTriNodes, global_resolution: 2, lam_resolution: 4}}
  edges:
    - source_name: data
      target_name: hidden
      edge_builders: [{_target_: anemoi.CutOffEdges, cutoff_factor: 0.6}]
      attributes: {edge_length: {_target_: anemoi.EdgeLength, norm: unit-max}}
    - {source_name: hidden, target_name: hidden, edge_builders: [{_target_: anemoi.MultiScaleEdges, scale_resolutions: [1, 2]}]}
model:
  num_channels: 16
  model: {_target_: anemoi.AnemoiEnsModelEncProcDec}
  noise_injector: {_target_: anemoi.NoiseConditioning, noise_channels_dim: 4}
  encoder: {_target_: anemoi.GraphTransformerForwardMapper, num_heads: 2, mlp_hidden_ratio: 4, trainable_size: 2}
  processor: {_target_: anemoi.GraphTransformerProcessor, num_heads: "${model.encoder.num_heads}", num_layers: 2}
  decoder: {_target_: anemoi.GNNBackwardMapper}
training:
  multistep_input: 2
  max_epochs: 3
  lr: {rate: 1.0e-4, iterations: "${training.max_epochs}"}
  rollout: {start: 1, epoch_increment: 1, max: 3}
  submodules_to_freeze: [encoder]
  training_loss: {_target_: anemoi.MSELoss, scalers: [a]}
  scalers: {a: {_target_: anemoi.GeneralVariableLossScaler, weights: {q: 2}}}
