# The Met Office's Unified Model, in netCDF as Iris writes it. docs/producers/met-office.md describes it.
# Its screen level of 1.5 m is in common.yaml, and its standard names are in cf.yaml.
when: [{um_stash_source: m01s*}, {variable: "*1p5m"}]
fields:
  # These are the names of its successor LFRic.
  - {rename: {t1p5m: t, q1p5m: q, rh1p5m: r}, level: 2m}
  # A STASH code tells the level also where the file has lost that coordinate.
  - {when: {um_stash_source: m01s03i236}, name: t, level: 2m}
  - {when: {um_stash_source: m01s03i250}, name: dpt, level: 2m}
  - {when: {um_stash_source: m01s03i245}, name: r, level: 2m}
  - {when: {um_stash_source: m01s03i237}, name: q, level: 2m}
  - {when: {um_stash_source: [m01s03i209, m01s03i225]}, name: u, level: 10m}
  - {when: {um_stash_source: [m01s03i210, m01s03i226]}, name: v, level: 10m}
  - {when: {um_stash_source: m01s16i204}, name: r, saturation: ice}
  - {when: {um_stash_source: m01s16i256}, name: r, saturation: water}
