# MET Norway's netCDF files of MEPS and AROME-Arctic. docs/producers/meps.md describes them.
spellings:
  tp: precipitation_amount_acc
  sf: snowfall_amount_acc
fields:
  - {when: {variable: "*_acc"}, process: accumulation, period: start}
  # The integrals of a forecast run from its start too. Analyses have integrals over an hour, and no _acc.
  - {when: {variable: integral_of_*, has: "*_acc"}, period: start}
  - rename:
      integral_of_surface_downwelling_shortwave_flux_in_air_wrt_time: ssrd
      integral_of_surface_downwelling_longwave_flux_in_air_wrt_time: strd
      integral_of_surface_net_downward_shortwave_flux_wrt_time: ssr
      integral_of_surface_net_downward_longwave_flux_wrt_time: str
