name: Prepare the host
description: Installs what `cargo xtask` needs. With no terminal, it would only list what is missing.

inputs:
  packages:
    description: More packages to install
    default: ""

runs:
  using: composite
  steps:
    - shell: bash
      env:
        PACKAGES: bubblewrap debian-archive-keyring qemu-system-arm qemu-system-x86 runsc ${{ inputs.packages }}
      run: |
        sudo apt-get update
        # The package would start a registry that listens on every interface.
        sudo systemctl mask docker-registry.service
        xargs sudo apt-get install -y --no-install-recommends <<< "$PACKAGES"
        sudo sysctl --ignore -w kernel.apparmor_restrict_unprivileged_userns=0
        rustup toolchain install
