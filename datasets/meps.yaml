# MetCoOp's domain, with 50 points trimmed from each edge of its 1069 rows and 949 columns. The centre is approximate.
rows: 969
columns: 849
spacing_km: 2.5
latitude: 63.3
longitude: 15
frequency: 6h
variables: mlpp-47.yaml
