# HIRLAM in GRIB 1, which uses WMO's table 1. docs/producers/hirlam.md describes it.
when: {edition: 1, table2Version: 1, centre: [82, 86, 88, 94, 96, 99, 214, 233]}
fields:
  # ecCodes labels these sums of radiation as fluxes.
  - when: {timeRangeIndicator: 4, level: surface}
    rename: {nswrs: ssr, nlwrs: str, grad: ssrd}
    units: J m**-2
