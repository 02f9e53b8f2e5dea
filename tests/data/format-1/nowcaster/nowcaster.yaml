stages:
  vae: {nowcast.part: vae}
  alignment: {nowcast.part: alignment}
  denoiser: {nowcast.part: denoiser}
