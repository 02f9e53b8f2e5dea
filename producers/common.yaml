# What holds for any producer: WMO's codes, and what a parameter means at the ground and at sea level.
fields:
  # Where ecCodes has no name for one of WMO's codes on that kind of level, or only FMI's, which have a dash.
  - {when: {parameter: &unnamed [param*, "*-*"], code: [0.0.0, 11], stepType: instant}, name: t}
  - {when: {parameter: *unnamed, code: [0.0.6, 17], stepType: instant}, name: dpt}
  - {when: {parameter: *unnamed, code: [0.1.0, 51], stepType: instant}, name: q}
  - {when: {parameter: *unnamed, code: [0.1.1, 52], stepType: instant}, name: r}
  - {when: {parameter: *unnamed, code: [0.2.0, 31], stepType: instant}, name: wdir}
  - {when: {parameter: *unnamed, code: [0.2.1, 32], stepType: instant}, name: ws}
  - {when: {parameter: *unnamed, code: [0.2.2, 33], stepType: instant}, name: u}
  - {when: {parameter: *unnamed, code: [0.2.3, 34], stepType: instant}, name: v}
  - {when: {parameter: *unnamed, code: [0.2.8, 39], stepType: instant}, name: w}
  - {when: {parameter: *unnamed, code: [0.3.0, 1], stepType: instant}, name: pres}
  - {when: {parameter: *unnamed, code: [0.3.1, 2], stepType: instant}, name: msl, level: sea}
  - {when: {parameter: *unnamed, code: [0.3.4, 6]}, name: z}
  - {when: {parameter: *unnamed, code: [0.6.1, 71]}, name: tcc}
  - {when: {parameter: *unnamed, code: [0.6.3, 73]}, name: lcc}
  - {when: {parameter: *unnamed, code: [0.6.4, 74]}, name: mcc}
  - {when: {parameter: *unnamed, code: [0.6.5, 75]}, name: hcc}
  - {when: {parameter: *unnamed, code: [2.0.0, 81]}, name: lsm}
  - {when: {code: [0.2.9, 40]}, name: wz}

  # A rate of precipitation that is summed over time is an amount, whatever ecCodes calls it.
  - {when: {code: [0.1.8, 0.1.52], stepType: accum}, unless: {parameter: tp*}, name: tp, units: kg m**-2}
  - {when: {code: 0.1.52, parameter: tprate, stepType: accum}, name: tp, units: kg m**-2}
  - {when: {code: 0.1.65, stepType: accum}, name: tirf, units: kg m**-2}
  - {when: {code: [0.1.53, 0.1.66], stepType: accum}, unless: {parameter: sf}, name: tsnowp, units: kg m**-2}
  - {when: {code: 0.1.75, stepType: accum}, name: tgrp, units: kg m**-2}

  # ECMWF's w is a change of pressure.
  - {when: {parameter: w, units: [m s-1, "m s[*^]*-1", m/s]}, name: wz}
  - {rename: {pwat: tcwv}}

  # cfgrib keeps the kind of level as an attribute, and NCEP's netCDF files describe it.
  - {when: [{level: none, GRIB_typeOfLevel: surface}, {level: none, level_desc: Surface}], level: surface}
  - {when: {level: surface}, rename: {t: skt, pres: sp, z: z, gh: orog, h: orog}, level: surface}
  - {when: {level: [sea, heightAboveSea]}, rename: {pres: msl}, level: sea}
  - {when: {level: 1.5m, parameter: [t, dpt, r, q]}, level: 2m}
sums:
  - {name: tp, parts: [lsp, cp], optional: [RAINSH]}
