# ERA5 on the octahedral grid O96: 40,320 points, about 100 km apart.
octahedral: 96
frequency: 6h
variables: mlpp-47.yaml
