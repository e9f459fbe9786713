# Runs what CI runs on each pull request, and on main. No job holds a secret or may write.
name: pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      # Ubuntu's apt knows Debian's snapshot service but no Debian mirror. One is optional, and faster.
      AMPOULE_DEBIAN_MIRROR: ${{ vars.DEBIAN_MIRROR }}
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
        with:
          packages: docker-registry gcc-aarch64-linux-gnu libc6-dev-arm64-cross openssl shellcheck sqop strace
      - name: Lint and test
        run: .ci/run
