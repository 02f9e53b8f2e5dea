# A fine-tune that keeps the small scales, which the MSE rewards a model for smoothing away:
#   tl-warmstart base.ckpt recipes/sharp.yaml domains.europe.dataset=europe.zarr 'split.validate=[2024,2024]'
# To the loss of the base it adds one on the amplitudes of the waves in the region, which must be a rectangle.
# A sharp forecast has a larger RMSE than a smooth one. docs/results.md has both figures.
loss:
  parts:
    amplitude_spectrum: {weight: 4}
