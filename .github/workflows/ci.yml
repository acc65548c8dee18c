name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.work
          cache-dependency-path: "**/go.sum"
      - uses: mamba-org/setup-micromamba@v2
      - name: Lint, build and test
        # Real kubelets need root. The caches stay in the runner's home, and go back to it.
        run: |
          trap 'sudo chown -R "$USER" "$HOME/go" "$HOME/.cache" .' EXIT
          sudo env "PATH=$PATH" "HOME=$HOME" .ci/run
