# The Copernicus regional reanalysis for Europe.
rows: 1069
columns: 1069
spacing_km: 5.5
latitude: 50
longitude: 8
frequency: 6h
variables: mlpp-47.yaml
