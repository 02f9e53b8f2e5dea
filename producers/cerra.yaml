# CERRA, CARRA and UERRA, in GRIB 2. ecCodes names all their fields. docs/producers/cerra.md describes them.
when: {productionStatusOfProcessedData: [8, 9, 10, 11]}
fields:
  - {when: {parameter: r, level: "*hPa"}, saturation: mixed}
  # The grid's flag is about the components. Directions count from true north.
  - {when: {parameter: [wdir, 10wdir]}, winds: earth}
