name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # The test workers already fill the cores.
  OMP_NUM_THREADS: 1
  OPENBLAS_NUM_THREADS: 1

jobs:
  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}, ${{ matrix.resolution }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.11", "3.13"]
        resolution: [highest]
        include:
          # The lowest stated version of each dependency.
          - { os: ubuntu-latest, python: "3.11", resolution: lowest-direct }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install uv
      - run: uv pip install --system --resolution ${{ matrix.resolution }} -r pyproject.toml --extra formats
      - run: uv pip install --system ".[test]" openpyxl
      # Not `python -m pytest`, which would put the checkout in front of the installed package.
      - run: pytest -q -n auto

  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install ".[dev,all]"
      - run: ruff check . && ruff format --check .
      - name: Types and import layers
        working-directory: ${{ runner.temp }}
        run: |
          mypy --config-file "$GITHUB_WORKSPACE/pyproject.toml" -p hwnoise
          lint-imports --config "$GITHUB_WORKSPACE/pyproject.toml" --no-cache
      - name: Tests that need torch or ONNX
        run: pytest -q -n auto tests/pytorch tests/networks
