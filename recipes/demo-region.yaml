# Fine-tunes the demo's base on a region with four times its resolution:
#   tl-warmstart build/demo/base/<run id> recipes/demo-region.yaml
# The model, its variables, its loss and the global dataset come from the checkpoint.
# The mesh, the steps, the rate and the rollout follow from the base and the data.
domains:
  highlands: {dataset: ../build/demo/region.zarr}
split:
  train: [2001-02-15, 2001-04-15] # a regional record is shorter than a global one
  validate: [2001-04-16, 2001-04-30]
output: ../build/demo/region
