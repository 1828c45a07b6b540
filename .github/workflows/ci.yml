name: CI
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true
jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # torch is installed twice, once in the cache and once in an image, which is more than a runner has free.
      - name: Make room
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc /usr/local/.ghcup
      # .ci/run wants root on Debian, and starts an engine of its own. That needs privileges, and a /tmp that is no overlay.
      - name: Run all checks
        run: >-
          docker run --rm --init --privileged --env CI=true --volume /tmp --volume "$PWD:/checkout:ro"
          python:3.11-bookworm
          bash -c 'cp -r /checkout /project && bash /project/.ci/run'
