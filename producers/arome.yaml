# Météo-France's AROME and ARPEGE, in GRIB. docs/producers/arome.md describes them.
when: {centre: [84, 85]}
fields:
  - {rename: {PREC_CONVEC: cp, PREC_GDE_ECH: lsp}}
sums:
  - {name: tp, parts: [tirf, tsnowp, tgrp]}
  - {name: tp, parts: [tirf, sf, tgrp]}
  - {name: sf, parts: [tsnowp]}
