# `make package` installs this into build/packer/.
channels:
  - conda-forge
dependencies:
  - rattler-build >=0.60
