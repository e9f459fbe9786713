# Proposes what `cargo xtask update` finds, each day, as one pull request.
#
# The job that runs the package resolvers may not write, and the job that may write runs nothing.
name: update

on:
  schedule:
    - cron: "47 3 * * *"
  workflow_dispatch:

permissions: {}

concurrency: update

jobs:
  update:
    if: vars.RELEASE_ADDRESS
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      # Ubuntu's apt knows Debian's snapshot service but no Debian mirror. One is optional, and faster.
      AMPOULE_DEBIAN_MIRROR: ${{ vars.DEBIAN_MIRROR }}
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - name: Move the pins
        run: |
          mkdir "$RUNNER_TEMP/proposal"
          cargo xtask update > "$RUNNER_TEMP/proposal/summary.txt"
          git diff > "$RUNNER_TEMP/proposal/update.patch"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: proposal
          path: ${{ runner.temp }}/proposal/

  propose:
    needs: update
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: proposal
          path: ${{ runner.temp }}/proposal
      - name: Open or refresh the pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          [ -s "$RUNNER_TEMP/proposal/update.patch" ] || exit 0
          git apply --index "$RUNNER_TEMP/proposal/update.patch"
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message 'Update the pinned sources'
          git push --force origin HEAD:refs/heads/update-pins
          summary=(--body-file "$RUNNER_TEMP/proposal/summary.txt")
          gh pr create --head update-pins --title 'Update the pinned sources' "${summary[@]}" ||
            gh pr edit update-pins "${summary[@]}"
