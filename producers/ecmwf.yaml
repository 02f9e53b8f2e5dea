# What cfgrib and the Climate Data Store call ECMWF's parameters, and some spellings that many scripts share.
spellings:
  t: temperature
  u: u_component_of_wind
  v: v_component_of_wind
  w: [omega, vertical_velocity]
  z: geopotential_at_surface
  vo: vorticity
  d: divergence
  wdir: wind_direction
  dpt: dewpoint_temperature
  2t: t2m
  2d: [d2m, td2m]
  2r: [r2, rh2m]
  2sh: sh2
  10u: u10
  10v: v10
  100u: u100
  100v: v100
  10si: si10
  10wdir: wdir10
  10fg: fg10
  msl: [mslp, mean_sea_level_pressure]
  sp: surface_pressure
  skt: skin_temperature
  tp: total_precipitation
  cp: convective_precipitation
  lsp: large_scale_precipitation
  sf: snowfall
  tcc: total_cloud_cover
  tcw: total_column_water
  tcwv: total_column_water_vapour
  lsm: land_sea_mask
  orog: orography
