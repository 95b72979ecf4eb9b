name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2  # with which .ci/run installs an S3 server for the tests
      - run: .ci/run

  quick:  # the tests in tests/ itself, on other systems and versions
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.14", install: --constraint constraints.txt }
          - { os: ubuntu-latest, python: "3.11", install: --resolution lowest-direct }
          - { os: macos-latest, python: "3.12", install: --constraint constraints.txt }
          - { os: windows-latest, python: "3.12", install: --constraint constraints.txt }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install uv
      - run: uv pip install --system ${{ matrix.install }} --editable ".[pretrained]"
      - run: python -m pytest tests/test_*.py
