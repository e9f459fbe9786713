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
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # With no terminal, `cargo xtask` lists what the host lacks and does not install it.
      - name: Prepare the host
        run: |
          sudo apt-get update
          sudo systemctl mask docker-registry.service
          sudo apt-get install -y --no-install-recommends \
            bubblewrap debian-archive-keyring docker-registry qemu-system-x86 runsc shellcheck sqop strace
          sudo sysctl --ignore -w kernel.apparmor_restrict_unprivileged_userns=0
          rustup toolchain install
      - name: Lint and test
        run: .ci/run
