name: macOS
on: workflow_dispatch
permissions:
  contents: read
jobs:
  test:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v4
      # The sealed lab needs Linux, so its tests are left out, and `tests/seatbelt.rs` stands in.
      - run: cargo test --workspace --locked
