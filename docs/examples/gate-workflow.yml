name: build gate
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: build-gate-${{ github.ref }}
  cancel-in-progress: true
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          submodules: recursive
          persist-credentials: false
      # Replace OWNER and COMMIT with this repository's owner and a commit of it.
      - uses: OWNER/buildmatrix@COMMIT
        with:
          accept: ${{ contains(github.event.pull_request.labels.*.name, 'accept-size') && 'size' || '' }}
