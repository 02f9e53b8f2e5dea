# The rollout stage of knmi-cerra-base.yaml: 5000 steps, straight at 60 hours.
#   tl-fork --run-id <the base's id> recipes/knmi-cerra-rollout.yaml
# A fork inherits the data, the graph, the dates and the batch.
train:
  steps: 5000
  rollout: 10 # add rollout_start: 2 to grow to it
  lr: 1.0e-5 # an example; KNMI's is not published
  warmup: 100
