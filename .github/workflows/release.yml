# A tag such as v0.1.0 builds a wheel and an archive for each platform, and drafts a release with them.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu, wheel: manylinux_x86_64 }
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-musl, wheel: musllinux_x86_64 }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, wheel: manylinux_aarch64 }
          - { os: macos-15, target: aarch64-apple-darwin, wheel: macosx_arm64 }
          - { os: windows-2025, target: x86_64-pc-windows-msvc, wheel: win_amd64, suffix: .exe }
    runs-on: ${{ matrix.os }}
    env:
      TARGET: ${{ matrix.target }}
      BINARY: tidegate${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: pipx run 'cibuildwheel>=3' --only cp311-${{ matrix.wheel }} --output-dir wheels
      - name: Run the binary, and archive it
        run: |
          mkdir dist "tidegate-$TARGET"
          python -m zipfile --extract wheels/*.whl unpacked
          install unpacked/*.data/scripts/"$BINARY" "tidegate-$TARGET"
          cp README.md LICENSE-* "tidegate-$TARGET"
          "tidegate-$TARGET/$BINARY" demo
          if [ "$GITHUB_REF_TYPE" = tag ]; then
            test "$("tidegate-$TARGET/$BINARY" --version)" = "tidegate ${GITHUB_REF_NAME#v}"
          fi
          tar -czf "dist/tidegate-$TARGET.tar.gz" "tidegate-$TARGET"
          cp wheels/*.whl dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum tidegate-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes tidegate-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
