# Builds a tool's image on two runners, compares the bytes, and only then signs and publishes.
# The jobs that run recipes hold no token, and the job that holds the token runs no recipe.
name: release

on:
  workflow_dispatch:
    inputs:
      tool:
        description: A tool in tool-recipes/
        required: true
        default: jq

permissions: {}

env:
  TOOL: ${{ inputs.tool }}

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-22.04]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      # Ubuntu's apt knows Debian's snapshot service but no Debian mirror. One is optional, and faster.
      AMPOULE_DEBIAN_MIRROR: ${{ vars.DEBIAN_MIRROR }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Prepare the host
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends bubblewrap qemu-system-x86
          sudo sysctl --ignore -w kernel.apparmor_restrict_unprivileged_userns=0
          rustup toolchain install
      - name: Build, audit and test, with no cache
        run: cargo xtask build-image --no-cache --unsigned -- "$TOOL"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/
          if-no-files-found: error

  compare:
    needs: build
    runs-on: ubuntu-24.04
    outputs:
      measurement: ${{ steps.compare.outputs.measurement }}
    steps:
      - uses: actions/download-artifact@v4
      - id: compare
        name: Require the same bytes from both runners
        run: |
          cmp "ubuntu-24.04/$TOOL/image.tar.zst" "ubuntu-22.04/$TOOL/image.tar.zst"
          digest=$(sha256sum < "ubuntu-24.04/$TOOL/image.tar.zst")
          echo "measurement=sha256:${digest%% *}" >> "$GITHUB_OUTPUT"

  publish:
    needs: compare
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: read
      id-token: write
      packages: write
    env:
      MEASUREMENT: ${{ needs.compare.outputs.measurement }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # Outside the checkout, so that nothing a build produced can replace the signer's own source.
      - uses: actions/download-artifact@v4
        with:
          name: ubuntu-24.04
          path: ${{ runner.temp }}/dist
      - name: Compile the signer and the runtime
        run: |
          rustup toolchain install
          cargo build --locked --workspace
          echo "$PWD/target/debug" >> "$GITHUB_PATH"
      - name: Sign
        run: ampoule-build sign "$RUNNER_TEMP/dist/$TOOL" --keyless --expect "$MEASUREMENT"
      - name: Verify as a host would, and publish
        env:
          # A repository variable. The job's own token serves for GitHub's registry.
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          ampoule trust add --name release --issuer https://token.actions.githubusercontent.com \
            --identity "$GITHUB_SERVER_URL/$GITHUB_WORKFLOW_REF"
          tag=$(ampoule verify --json "$RUNNER_TEMP/dist/$TOOL" | jq -r '"\(.tool.version)-r\(.tool.revision)"')
          docker login "${REGISTRY:?set the REGISTRY variable}" --username "$REGISTRY_USER" --password-stdin <<< "$TOKEN"
          ampoule push "$RUNNER_TEMP/dist/$TOOL" "$REGISTRY/${GITHUB_REPOSITORY,,}/$TOOL:$tag"
