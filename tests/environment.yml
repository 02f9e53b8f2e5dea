# What the tests of the commands run beside tlkit. `make test` installs it into .test/.
channels:
  - conda-forge
dependencies:
  - python >=3.12,<3.14
  - pytest
  - pytest-xdist
  - numpy
  - netcdf4
  - h5py
  - xarray
  - python-eccodes
  - scores
  - zarr >=2.18,<3
  - safetensors
  - pyyaml
  - mlflow >=3.10,<4
  - flask-wtf
  - minio-server
  - postgresql >=16
  - psycopg2
  - pip
  - pip:
      - compliance-checker >=6.1,<7
      - pyproj
