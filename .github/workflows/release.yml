name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  pack:
    strategy:
      matrix:
        # The oldest there are, since a binary needs the glibc that it was built with.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          cargo build --locked --profile dist --package doorward
      - name: The tag is the version
        run: test "$(target/dist/doorward --version)" = "doorward ${GITHUB_REF_NAME#v}"
      - name: Pack, and try the packages
        run: |
          scripts/package target/dist/doorward target/packages
          scripts/check-package target/packages
          sudo apt-get install --yes ./target/packages/*.deb
      - name: Try the action
        id: wrapped
        uses: ./
        with:
          run: '[[ $(curl -si http://unlisted.invalid/) == *not-listed* ]]'
      - name: Its evidence verifies
        run: doorward verify "$EVIDENCE" --key "$KEY"
        env:
          EVIDENCE: ${{ steps.wrapped.outputs.evidence }}
          KEY: ${{ steps.wrapped.outputs.key }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/packages
          if-no-files-found: error
  draft:
    needs: pack
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
