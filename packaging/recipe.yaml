# The conda package, for CPUs: `make package`. Its libraries are those of environment.yml.
package:
  name: tlkit
  version: 0.1.0

source:
  path: ..

build:
  number: 0
  script:
    - cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$PREFIX" -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_CUDA_COMPILER=NOTFOUND
    - cmake --build build -j "$CPU_COUNT"
    - cmake --install build --strip

requirements:
  build:
    - gcc_${{ target_platform }} >=13,<15
    - gxx_${{ target_platform }} >=13,<15
    - sysroot_${{ target_platform }} 2.28.*
    - cmake >=3.25
    - ninja
  host:
    - libtorch >=2.10,<3 cpu*
    - blosc >=1.21,<2
    - cairo >=1.18,<2
    - eccodes >=2.38,<3
    - hdf5 >=1.14,<3
    - jansson >=2.14,<3
    - libcurl >=8,<9
    - libnetcdf >=4.9,<5
    - libzip >=1.10,<2
    - openmpi >=5,<6
    - openssl >=3,<4
    - udunits2 >=2.2,<3
    - yaml >=0.2.5,<0.3
    - zlib >=1.3,<2
    - zstd >=1.5,<2
  # Beside those that the libraries add by themselves.
  run:
    - ${{ pin_compatible('eccodes') }}
    - ${{ pin_compatible('jansson') }}
    - ${{ pin_compatible('udunits2') }}
    - zlib

tests:
  - script:
      - tl-dataset simulate --output data --days 3 --grid 6 --rows 9 --columns 11
      - tl-train global=data/global.zarr model.channels=16 model.heads=2 model.layers=1 train.steps=2
      - tl-warmstart runs/* domains.region.dataset=data/region.zarr train.steps=2

about:
  summary: Fine-tunes Anemoi weather models on regional data
