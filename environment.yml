name: kohmodels
channels:
  - conda-forge
dependencies:
  - python>=3.12,<3.14
  - pip
  # conda-forge's PyMC is still version 5, so the library and its dependencies come from PyPI.
  - pip:
      - .
