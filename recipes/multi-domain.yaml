# One set of weights on several regions, then a rollout on one of them (stage D).
#   tl-warmstart base.ckpt recipes/multi-domain.yaml
# Steps, rates and dates are examples. Paths are relative to this file.
global: data/era5-o96.zarr
graph: {mesh_level: 5}
train: {batch: 16}
precision: bf16
split:
  train: [1990-01-01, 2021-12-31]
  validate: [2022-01-01, 2022-12-31]
stages:
  together:
    # A batch holds one domain. Domains come in proportion to their samples, unless each has a weight.
    domains:
      cerra:
        dataset: data/cerra.zarr
        mesh_level: 9
        train: [1990-01-01, 2019-12-31] # a domain may have dates of its own
        validate: [2020-01-01, 2020-12-31]
      danra: {dataset: data/danra.zarr, thinning: 2, mesh_level: 9}
      meps: {dataset: data/meps.zarr, mesh_level: 10, loss_share: 0.33}
    train: {steps: 20000, lr: 1.0e-4, warmup: 500}
  d:
    domains:
      meps: {dataset: data/meps.zarr} # naming a dataset leaves the other domains behind
    train: {steps: 300, lr: 1.0e-5, warmup: 20, rollout: 4}
