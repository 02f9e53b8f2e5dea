# The CF conventions and CMIP. The names hold in any netCDF or Zarr file.
standard_names:
  t: air_temperature
  u: [eastward_wind, x_wind, grid_eastward_wind]
  v: [northward_wind, y_wind, grid_northward_wind]
  w: lagrangian_tendency_of_air_pressure
  q: specific_humidity
  r: relative_humidity
  z: [geopotential, surface_geopotential]
  gh: geopotential_height
  vo: atmosphere_relative_vorticity
  d: divergence_of_wind
  ws: wind_speed
  wdir: wind_from_direction
  dpt: dew_point_temperature
  msl: [air_pressure_at_mean_sea_level, air_pressure_at_sea_level]
  sp: surface_air_pressure
  sst: sea_surface_temperature
  tp: [precipitation_amount, lwe_thickness_of_precipitation_amount]
  cp: [convective_precipitation_amount, lwe_thickness_of_convective_precipitation_amount]
  sf: [snowfall_amount, lwe_thickness_of_snowfall_amount]
  lsm: [land_binary_mask, land_area_fraction]
  orog: surface_altitude
spellings:
  t: ta
  u: ua
  v: va
  w: wap
  q: hus
  r: hur
  gh: zg
  2t: tas
  2d: tdps
  2r: hurs
  2sh: huss
  10u: uas
  10v: vas
  10si: sfcWind
  msl: psl
  sp: ps
  tcc: [clt, cloud_area_fraction]
  tcwv: prw
  lsm: sftlf
fields:
  - {when: {standard_name: surface_temperature, level: [none, surface]}, name: skt, level: surface}
  - {when: {standard_name: low_type_cloud_area_fraction}, name: lcc}
  - {when: {standard_name: medium_type_cloud_area_fraction}, name: mcc}
  - {when: {standard_name: high_type_cloud_area_fraction}, name: hcc}
  - {when: {standard_name: atmosphere_mass_content_of_water_vapor}, name: tcwv}
  - {when: {standard_name: upward_air_velocity}, unless: {level: none}, name: wz}
  - {when: [{standard_name: integral_of_*}, {variable: integral_of_*}], process: accumulation}
  - {when: {variable: hur}, saturation: ice}
