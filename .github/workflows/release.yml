# Publishes every stock tool and the runtime's binaries, and renews the release each day.
#
# All that is signed is signed by this one file, so that hosts trust a single identity. The jobs that
# run recipes hold no token, and the job that holds the token runs no recipe.
name: release

on:
  schedule:
    - cron: "17 4 * * *"
  workflow_dispatch:
    inputs:
      tag:
        description: The tag of a new release, such as v0.2.0. Without one, the last release is renewed.
      revoke-component:
        description: First revoke every image that holds such a component, as in 'zlib < 1.3.2'
      revoke-image:
        description: First revoke the image with this sha256:… measurement

permissions: {}

env:
  # Ubuntu's apt knows Debian's snapshot service but no Debian mirror. One is optional, and faster.
  AMPOULE_DEBIAN_MIRROR: ${{ vars.DEBIAN_MIRROR }}

jobs:
  images:
    if: inputs.tag
    strategy:
      matrix:
        copy: [first, second]
        architecture: [amd64, arm64]
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - name: Build, audit and test every image
        env:
          ARCHITECTURE: ${{ matrix.architecture }}
        run: cargo xtask build-image --all --unsigned --platform "linux/$ARCHITECTURE"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: images-${{ matrix.copy }}-${{ matrix.architecture }}
          # Both jobs build the WebAssembly images, and only one hands them on.
          path: ${{ matrix.architecture == 'arm64' && 'dist/*.arm64/' || 'dist/' }}
          if-no-files-found: error

  binaries:
    if: inputs.tag
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: cargo xtask dist --platform linux/amd64,linux/arm64
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: binaries
          path: dist/
          if-no-files-found: error

  # Debian drops old files, so the release can be rebuilt later only from these copies.
  vendor:
    if: inputs.tag && vars.VENDOR_ADDRESS
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - name: Save every pinned input
        env:
          ADDRESS: ${{ vars.VENDOR_ADDRESS }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          docker login "${ADDRESS%%/*}" --username "$REGISTRY_USER" --password-stdin <<< "$TOKEN"
          cargo xtask vendor --dist --platform linux/amd64,linux/arm64 --to "$ADDRESS"

  publish:
    needs: [images, binaries, vendor]
    # A renewal skips all of those. A fork with no address of its own publishes nothing.
    if: ${{ !failure() && !cancelled() && vars.RELEASE_ADDRESS }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # A new release can then need a reviewer's approval, while a renewal needs none.
    environment: ${{ inputs.tag && 'release' || 'renewal' }}
    concurrency: publish
    permissions:
      contents: read
      id-token: write
      packages: write
    env:
      ADDRESS: ${{ vars.RELEASE_ADDRESS }}
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      # With the last release at hand, `publish` notices a registry that has gone back to an older one.
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.local/share/ampoule/published
          key: published-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: published-
      - name: Log in to the registry
        env:
          # The job's own token serves for GitHub's registry.
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: docker login "${ADDRESS%%/*}" --username "$REGISTRY_USER" --password-stdin <<< "$TOKEN"
      - name: Revoke
        if: inputs.revoke-component || inputs.revoke-image
        env:
          COMPONENT: ${{ inputs.revoke-component }}
          IMAGE: ${{ inputs.revoke-image }}
        run: |
          cargo xtask revoke --at "$ADDRESS" --keyless \
            ${COMPONENT:+--component="$COMPONENT"} ${IMAGE:+--measurement="$IMAGE"}
      # These go outside the checkout, so that nothing a build made can replace the signer's source.
      - if: inputs.tag
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: ${{ runner.temp }}/built
      - name: Require the same bytes from both runners, and publish them
        if: inputs.tag
        run: |
          measure() { (cd "$RUNNER_TEMP/built/images-$1" && sha256sum -- */image.tar.zst); }
          for architecture in amd64 arm64; do
            diff <(measure "first-$architecture") <(measure "second-$architecture")
          done
          cargo xtask publish "$ADDRESS" --keyless "$RUNNER_TEMP"/built/images-first-*/*/
          cargo xtask sign-dist "$RUNNER_TEMP/built/binaries" --keyless
      - if: inputs.tag
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: signed-binaries
          path: ${{ runner.temp }}/built/binaries/
          if-no-files-found: error
      # If a feed is down, the next step still renews the catalogue and the list, and then fails.
      - name: Download the advisories
        continue-on-error: true
        working-directory: ${{ runner.temp }}
        run: |
          git clone --depth 1 https://git.kernel.org/pub/scm/linux/security/vulns.git
          mkdir unpacked
          for feed in Debian crates.io PyPI npm; do
            curl -fsS --retry 3 -o feed.zip "https://storage.googleapis.com/osv-vulnerabilities/$feed/all.zip"
            unzip -qo feed.zip -d "unpacked/$feed"
          done
          mv unpacked osv
      - name: Renew the catalogue, the revocation list and the scans
        run: |
          cargo xtask publish "$ADDRESS" --keyless \
            --advisories "$RUNNER_TEMP/vulns/cve/published" --advisories "$RUNNER_TEMP/osv"
      - if: always()
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.local/share/ampoule/published
          key: published-${{ github.run_id }}-${{ github.run_attempt }}

  attach:
    needs: publish
    if: inputs.tag
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: signed-binaries
      - name: Make the GitHub release
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ inputs.tag }}
        run: gh release create --repo "$GITHUB_REPOSITORY" --target "$GITHUB_SHA" --generate-notes -- "$TAG" ampoule-*
