# Turns a deterministic regional model into an ensemble, after AIFS ENS (Lang et al., 2026).
#   tl-warmstart iberia.safetensors recipes/ensemble.yaml
# The datasets, the domain and the graph come from the checkpoint. The dates, steps and rates are examples.
ensemble:
  members: 4 # of a training sample; a forecast may have any number
  alpha: 0.95
  # Keeps small-scale noise from piling up over long forecasts. It changes the forecast at step 0, so it needs more steps.
  # truncation: o32
split:
  train: [2021-09-01, 2023-12-31]
  validate: [2024-01-01, 2024-12-31]
train: {batch: 16, validate_samples: 64}
precision: bf16
stages:
  spread: # single steps, in which the noise gains its effect
    train: {steps: 5000, lr: 1.0e-4, warmup: 100}
  rollout: # how the spread grows with lead time
    train: {steps: 1000, lr: 1.0e-5, warmup: 50, rollout: 4, rollout_start: 2}
