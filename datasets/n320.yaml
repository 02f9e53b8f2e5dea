# ERA5 on the reduced Gaussian grid N320, about 31 km apart.
gaussian: 320
points: 542080
frequency: 6h
variables: mlpp-47.yaml
