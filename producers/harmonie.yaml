# HARMONIE-AROME in GRIB: table 253 from any centre, and GRIB 2 from the centres that run it.
# docs/producers/harmonie.md describes it.
when:
  - {table2Version: 253}
  - {edition: 2, centre: [82, 86, 88, 94, 99, 213, 214, 233]}
fields:
  # ecCodes has the whole table only for Met Éireann's files.
  - {when: {edition: 1}, definitions: 233}
  - {when: {edition: 1}, rename: {td: dpt}}
  - {when: {indicatorOfParameter: 228, level: 10m}, name: 10fg}
  - {when: {indicatorOfParameter: 228}, process: maximum}

  # One code stands for several things, which the level or the time range tells apart.
  - {when: {code: [71, 0.6.192], level: 2m}, name: fog}
  - {when: {code: 65, stepType: instant}, name: sdwe}
  - when: {timeRangeIndicator: 4, level: surface}
    rename: {nswrs: ssr, nlwrs: str, grad: ssrd, lwavr: strd, sshf: sshf, slhf: slhf}
    units: J m**-2
  - {when: {timeRangeIndicator: 4, level: nominalTop}, rename: {nswrt: tsr, nlwrt: ttr}, units: J m**-2}

  # Local codes of GRIB 2.
  - {when: {code: 0.1.192}, name: r, units: (0 - 1)}
  - {when: {code: 0.6.192}, unless: {level: 2m}, name: tcc, units: (0 - 1)}
  - {when: {code: 0.6.194}, name: lcc, units: (0 - 1)}
  - {when: {code: 0.6.195}, name: mcc, units: (0 - 1)}
  - {when: {code: 0.6.196}, name: hcc, units: (0 - 1)}
sums:
  - {name: tp, parts: [rain, snow, grpl], optional: [hail]}
  - {name: tp, parts: [rain, tpsolid]}
  - {name: sf, parts: [snow]}
