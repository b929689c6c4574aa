# Builds the precompiled archives for a tag, and attaches them to a draft of its release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
      - run: bin/package
      - uses: actions/upload-artifact@v4
        with:
          name: linux
          path: dist/*.tar.gz

  # No CPU plugin is published for macOS, so this builds one. It has never been run.
  macos:
    runs-on: macos-15
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      # JAX 0.8.1 has the version of the PJRT API that the plugins for Linux have.
      - name: Find the commit of XLA
        id: xla
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh api -H 'Accept: application/vnd.github.raw' \
            'repos/jax-ml/jax/contents/third_party/xla/revision.bzl?ref=jax-v0.8.1' |
            sed -n 's/^XLA_COMMIT = "\(.*\)"/commit=\1/p' | grep . >>"$GITHUB_OUTPUT"
      - uses: actions/checkout@v4
        with:
          repository: openxla/xla
          ref: ${{ steps.xla.outputs.commit }}
          path: xla
      - name: Build the plugin
        working-directory: xla
        run: |
          python3 configure.py --backend=CPU
          bazelisk build --compilation_mode=opt //xla/pjrt/c:pjrt_c_api_cpu_plugin.so
      - run: bin/package
        env:
          EXLA_HOST_PLUGIN: ${{ github.workspace }}/xla/bazel-bin/xla/pjrt/c/pjrt_c_api_cpu_plugin.so
          EXLA_PJRT_HEADER: ${{ github.workspace }}/xla/xla/pjrt/c/pjrt_c_api.h
      - run: bin/mix exla.doctor
        env:
          EXLA_PRECOMPILED_URL: ${{ github.workspace }}/dist
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: dist/*.tar.gz

  publish:
    needs: [linux, macos]
    # The archives for Linux do not wait for one that may not build.
    if: ${{ !cancelled() && needs.linux.result == 'success' }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: bin/package --checksums-only
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
