# HARMONIE's larger Iberian domain, with its extension zone. AEMET's own datasets may be smaller. The centre is approximate.
rows: 864
columns: 1152
spacing_km: 2.5
latitude: 40
longitude: -4.5
frequency: 6h
variables: mlpp-47.yaml
