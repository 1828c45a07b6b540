name: build gate
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  # Your default branch. Its runs fill the cache that pull requests read.
  push:
    branches: [main]
permissions:
  contents: read
  pull-requests: write
# A push has a group to itself, since a shared one drops runs that are waiting.
concurrency:
  group: build-gate-${{ github.event_name == 'pull_request' && github.ref || github.run_id }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          submodules: recursive
          persist-credentials: false
      # Replace OWNER and COMMIT with this repository's owner and a commit of it.
      - uses: OWNER/buildmatrix@COMMIT
        with:
          accept: ${{ contains(github.event.pull_request.labels.*.name, 'accept-size') && 'size' || '' }}
