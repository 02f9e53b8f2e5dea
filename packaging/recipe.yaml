# The conda package: `make package CUDA=12|13|none`. Its libraries are those of environment.yml.
context:
  cuda: ${{ env.get("TL_CUDA", default="none") }}

package:
  name: tlkit
  version: 0.1.0

source:
  path: ..

build:
  number: 0
  string: ${{ "cpu" if cuda == "none" else "cuda" ~ cuda }}_h${{ hash }}_0
  script:
    - cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$PREFIX" -DCMAKE_INSTALL_PREFIX="$PREFIX" -DTL_CUDA=${{ "OFF" if cuda == "none" else "ON" }}
    - cmake --build build -j "$CPU_COUNT"
    - cmake --install build --strip

requirements:
  build:
    - gcc_${{ target_platform }} >=13,<15
    - gxx_${{ target_platform }} >=13,<15
    - sysroot_${{ target_platform }} 2.28.*
    - cmake >=3.25
    - ninja
    - if: cuda != "none"
      then:
        - cuda-version ${{ cuda }}.*
        - cuda-nvcc_${{ target_platform }}
        - cuda-cuobjdump
  host:
    - if: cuda == "none"
      then:
        - libtorch >=2.10,<3 cpu*
      else:
        - libtorch >=2.10,<3 cuda*
        - cuda-version ${{ cuda }}.*
        - cuda-cudart-dev
        - cuda-cudart-static
        - nccl
    - blosc >=1.21,<2
    - bzip2 >=1.0.8,<2
    - cairo >=1.18,<2
    - eccodes >=2.38,<3
    - gshhg-gmt >=2.3.7,<3
    - giflib >=5.2,<7
    - hdf5 >=1.14,<3
    - jansson >=2.14,<3
    - libcurl >=8.14,<9
    - libiconv >=1.17,<2
    - liblzma-devel >=5.6,<6
    - libnetcdf >=4.9,<5
    - libpng >=1.6,<2
    - libsqlite >=3.40,<4
    - libzip >=1.10,<2
    - lz4-c >=1.9,<2
    - openmpi >=5,<6
    - openssl >=3,<4
    - proj >=9,<10
    - udunits2 >=2.2,<3
    - yaml >=0.2.5,<0.3
    - zlib >=1.3,<2
    - zstd >=1.5,<2
  # Beside those that the libraries add by themselves.
  run:
    - ${{ pin_compatible('eccodes') }}
    - gshhg-gmt
    - ${{ pin_compatible('jansson') }}
    - ${{ pin_compatible('udunits2') }}
    - zlib
    - if: cuda != "none"
      then:
        - libtorch * cuda*

tests:
  - script:
      - tl-train --version | grep '${{ "CPU" if cuda == "none" else "CUDA" }} build'
      - export CUDA_VISIBLE_DEVICES=
      - tl-dataset simulate --output data --days 3 --grid 6 --rows 9 --columns 11
      - tl-train global=data/global.zarr model.channels=16 model.heads=2 model.layers=1 train.steps=2
      - tl-warmstart runs/* domains.region.dataset=data/region.zarr train.steps=2

about:
  summary: Fine-tunes Anemoi weather models on regional data
