name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install the tools that run libraries for other targets
        run: |
          sudo apt-get update
          sudo apt-get install --yes gcc-aarch64-linux-gnu lld qemu-user valgrind
      - run: .ci/run

  systems:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --editable ".[test]"
      # The manual's samples and the stress tests use Linux's own tools.
      - run: pytest -n auto --ignore=tests/manual --ignore=tests/stress --ignore=tests/mpi
