# WRF's output in netCDF. docs/producers/wrf.md describes it.
when:
  - {global.MAP_PROJ: "?*"}
  - {global.TITLE: "*OUTPUT FROM WRF*"}
  - {dimension: [west_east, south_north]}
spellings:
  2t: t2
  2sh: q2
  sp: psfc
fields:
  - {when: {variable: [HGT, HGT_M], level: none}, name: orog, units: m}
  - {rename: {TSK: skt, LANDMASK: lsm}}
  # T is the potential temperature less 300 K.
  - {when: {variable: T, dimension: bottom_top}, name: theta_perturbation}
  - {rename: {GHT_PL: gh, TD_PL: dpt, S_PL: ws, GHT: gh, TT: t, UU: u, VV: v}, unless: {level: none}}
  - when:
      variable: [RAINC, RAINNC, RAINSH, SNOWNC, GRAUPELNC, HAILNC, SFROFF, UDROFF, ACSNOW, ACSNOM, ACHFX, ACLHF,
                 ACGRDFLX, ACSW*, ACLW*]
    process: accumulation
    period: start
  # RAINNC has the snow, graupel and hail in it.
  - {rename: {RAINNC: lsp, RAINC: cp, ACSWDNB: ssrd, ACLWDNB: strd}}
  - {when: {parameter: r}, saturation: water}
