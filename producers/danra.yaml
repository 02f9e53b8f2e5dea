# DMI's reanalysis DANRA, in Zarr. docs/producers/danra.md describes it.
when: {has: [danra_projection, pres_seasurface]}
fields:
  - {height_axis: altitude}
  - {rename: {pres_seasurface: msl, pres0m: sp, pwat_column: tcwv}}
  - {rename: {tcc0m: tcc, lcc0m: lcc, mcc0m: mcc, hcc0m: hcc}}
  - {rename: {tw: wz}}
  # This is the snow that lies on the ground, under the standard name of snowfall.
  - {when: {variable: sf0m}, name: sdwe}
  - {when: {variable: [u, v, u10m, v10m], standard_name: ""}, winds: grid}
  - {when: {variable: "*_accum_past_hr"}, process: accumulation, period: 1h}
  - {rename: {tp_accum_past_hr: tp, grad_accum_past_hr: ssrd, lwavr_accum_past_hr: strd}}
  - {rename: {nswrs_accum_past_hr: ssr, nlwrs_accum_past_hr: str}}
