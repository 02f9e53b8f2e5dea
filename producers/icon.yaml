# ICON and COSMO, in GRIB and in netCDF. docs/producers/icon.md describes them.
when:
  - {centre: [78, 80, 200, 215, 250]}
  - {table2Version: [201, 202]}
  - {variable: "?*", has: [TOT_PREC, HSURF, T_G, CLCT, RELHUM, RAIN_GSP]}
spellings:
  2d: td_2m
  2r: relhum_2m
  2sh: qv_2m
  msl: pmsl
  tp: tot_prec
  lsm: fr_land
  orog: hsurf
fields:
  # ecCodes has the local tables only for DWD's files.
  - {when: {table2Version: [201, 202], centre: [200, 215, 250]}, definitions: 78}
  - {when: {table2Version: 201, indicatorOfParameter: [102, 113, 132]}, process: accumulation}
  - {when: {table2Version: 201, indicatorOfParameter: 187}, process: maximum}

  - rename: {T_G: skt, HSURF: orog, FIS: z, PS: sp, PMSL: msl, FR_LAND: lsm, SSO_STDH: sdor, SSO_SIGMA: slor}
    level: surface
  - {rename: {CLCT: tcc, CLCL: lcc, CLCM: mcc, CLCH: hcc, TQV: tcwv}, level: surface}
  - {rename: {TOT_PREC: tp, PREC_GSP: lsp, PREC_CON: cp}}
  - {rename: {FI: z, QV: q, RELHUM: r, OMEGA: w}, unless: {level: none}}
  - {rename: {T_2M: t, TD_2M: dpt, RELHUM_2M: r, QV_2M: q}, level: 2m}
  - {rename: {U_10M: u, V_10M: v, SP_10M: ws, DD_10M: wdir, VMAX_10M: 10fg}, level: 10m}
  - {when: {parameter: r}, saturation: water}

  # ecCodes gives some parts of the precipitation WMO's names, and others DWD's.
  - {when: {code: 0.1.77, stepType: accum}, name: RAIN_GSP, units: kg m**-2}
  - {when: {code: 0.1.76, stepType: accum}, name: RAIN_CON, units: kg m**-2}
  - {when: [{code: 0.1.56, stepType: accum}, {code: 79}], name: SNOW_GSP, units: kg m**-2}
  - {when: [{code: 0.1.55, stepType: accum}, {code: 78}], name: SNOW_CON, units: kg m**-2}
  - {when: {code: 0.1.75, stepType: accum}, name: GRAU_GSP}
sums:
  - {name: tp, parts: [RAIN_GSP, SNOW_GSP, RAIN_CON, SNOW_CON], optional: [GRAU_GSP]}
  - {name: cp, parts: [RAIN_CON, SNOW_CON]}
  - {name: sf, parts: [SNOW_GSP, SNOW_CON]}
