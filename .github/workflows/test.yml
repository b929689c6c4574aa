# Runs the checks, and the tests with Nx and its libraries from Hex. It has been linted, and never run.
name: Test

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  without-nx:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  with-hex:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        # The oldest that mix.exs accepts, and the newest. Some tests need OTP 27's JSON.
        beam:
          - {elixir: "1.17", otp: "27"}
          - {elixir: "1.x", otp: "latest"}
        nx: ["== 0.13.0", "~> 1.0"]
    name: Elixir ${{ matrix.beam.elixir }}, Nx ${{ matrix.nx }}, ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      EXLA_TEST_NX: ${{ matrix.nx }}
      EXLA_TEST_LIBRARIES: axon bumblebee scholar
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: erlef/setup-beam@v1
        with:
          elixir-version: ${{ matrix.beam.elixir }}
          otp-version: ${{ matrix.beam.otp }}
      - uses: actions/cache@v4
        with:
          path: ~/.cache/exla/models
          key: models-${{ hashFiles('test/libraries/support/pretrained.exs') }}
      - run: bin/test
      # Only here does Dialyzer see the compiler and the backend.
      - run: bin/mix run --no-start .ci/dialyzer.exs
