# Rebuilds another party's release, and pushes a vote for each image that matches.
#
# Run it in a fork that the publisher cannot write to. It builds from the fork's own main branch, so
# a vote means that its owner merged the sources, and that they give those bytes.
name: rebuild

on:
  schedule:
    - cron: "43 */6 * * *"
  workflow_dispatch:

permissions: {}

concurrency: rebuild

env:
  ADDRESS: ${{ vars.REBUILD_ADDRESS }}
  # Ubuntu's apt knows Debian's snapshot service but no Debian mirror. One is optional, and faster.
  AMPOULE_DEBIAN_MIRROR: ${{ vars.DEBIAN_MIRROR }}

jobs:
  rebuild:
    if: vars.REBUILD_ADDRESS
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    permissions:
      contents: read
    outputs:
      artifact: ${{ steps.upload.outputs.artifact-id }}
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - name: Log in to a private registry
        if: vars.REGISTRY_READER
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_READER }}
          TOKEN: ${{ secrets.REGISTRY_READ_TOKEN }}
        run: docker login "${ADDRESS%%/*}" --username "$REGISTRY_USER" --password-stdin <<< "$TOKEN"
      - name: Rebuild the images that lack this workflow's vote
        run: cargo xtask rebuild "$ADDRESS" --unsigned dist --voter "$GITHUB_SERVER_URL/$GITHUB_WORKFLOW_REF"
      # One image that differs must not keep the others from getting their votes.
      - id: upload
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: rebuilt
          path: dist/
          if-no-files-found: ignore

  vote:
    needs: rebuild
    if: ${{ !cancelled() && needs.rebuild.outputs.artifact }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    environment: rebuild
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      # This goes outside the checkout, so that nothing a build made can replace the signer's source.
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: rebuilt
          path: ${{ runner.temp }}/rebuilt
      - name: Sign and push the votes
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          docker login "${ADDRESS%%/*}" --username "$REGISTRY_USER" --password-stdin <<< "$TOKEN"
          cargo xtask rebuild "$ADDRESS" --built "$RUNNER_TEMP/rebuilt" --keyless
