# ERA5 as WeatherBench 2 and ARCO-ERA5 have it in Zarr. docs/producers/weatherbench.md describes them.
# The names that they share with the Climate Data Store are in ecmwf.yaml.
fields:
  - {when: {variable: [total_precipitation_*hr], units: ""}, units: m}
  - {rename: {total_precipitation_6hr: tp}}
  - rename:
      low_cloud_cover: lcc
      medium_cloud_cover: mcc
      high_cloud_cover: hcc
      sea_ice_cover: ci
      standard_deviation_of_orography: sdor
      slope_of_sub_gridscale_orography: slor
      soil_temperature_level_1: stl1
      soil_temperature_level_2: stl2
      volumetric_soil_water_layer_1: swvl1
      volumetric_soil_water_layer_2: swvl2
      surface_solar_radiation_downwards: ssrd
      surface_thermal_radiation_downwards: strd
      runoff: ro
    when: {short_name: "?*"}
  # ARCO's sums cover an hour. A copy with fewer dates may or may not have added them up.
  - {when: {global.valid_time_start: "?*", spacing: 1h}, period: 1h}
