# The compiler and libraries that tlkit builds with. `make` installs them into .env/, with what
# packaging/toolchain adds for a CUDA version.
channels:
  - conda-forge
dependencies:
  - gcc >=13,<15
  - gxx >=13,<15
  - cmake >=3.25
  - ninja
  - patchelf
  - libtorch >=2.10,<3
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
  - cmocka >=2,<3
