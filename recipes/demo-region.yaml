# Fine-tunes the demo's base on a region with four times its resolution:
#   tl-warmstart build/demo/base/<run id> recipes/demo-region.yaml
# The model, its variables, its loss and the global dataset come from the checkpoint.
# So short a run gains where the terrain matters (tp, 2t, 10u), and loses on smooth fields and outside the region.
domains:
  highlands:
    dataset: ../build/demo/region.zarr
    mesh_level: 5 # edges of about 240 km, where the globe has 950 km
    margin_km: 150 # how far the fine mesh reaches beyond the region
    loss_share: 0.25
split:
  train: [2001-01-01, 2001-04-15]
  validate: [2001-04-16, 2001-04-30]
train: {steps: 400, batch: 2, lr: 2.0e-3, warmup: 20}
output: ../build/demo/region
