# Linters, and the compiler that has libFuzzer. `make lint` and `make fuzz` install them into .lint/.
channels:
  - conda-forge
dependencies:
  - clang-tools >=22,<23
  - clang >=22,<23
  - compiler-rt >=22,<23
  - python >=3.13
  - ruff
  - mypy
