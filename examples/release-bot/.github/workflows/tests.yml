name: tests
on: [push, pull_request]
permissions:
  contents: read
jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          # Such as git+https://example.com/relaylab.git@v0.2.0. Relay Lab is on no package index.
          RELAYLAB_SOURCE: ${{ vars.RELAYLAB_SOURCE }}
        run: pip install pytest "${RELAYLAB_SOURCE:?Set the repository variable RELAYLAB_SOURCE}"
      - run: pytest
      - run: broker-emulator compat
