# NCEP's HRRR, RAP, NAM and GFS, and its reanalyses. docs/producers/hrrr.md describes them.
spellings:
  t: [air, tmp]
  u: [uwnd, ugrd]
  v: [vwnd, vgrd]
  w: vvel
  q: [shum, spfh]
  r: [rhum, rh]
  gh: hgt
  msl: [slp, prmsl]
  tp: apcp
  cp: acpcp
fields:
  # Each model reduces the pressure to sea level in a way of its own.
  - {rename: {mslma: msl, mslet: msl, msletmsl: msl}}
  # These stand beside the cloud of other layers, which has the same code.
  - {when: {centre: 7, parameter: tcc, level: [atmosphere, atmosphereSingleLayer]}, level: surface}
  # The processes 83 and 105 are HRRR and RAP.
  - {when: {centre: [7, 59], generatingProcessIdentifier: [83, 105], parameter: r}, saturation: water}
