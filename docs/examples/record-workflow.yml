name: wheel
on:
  pull_request:
  # Your default branch. Its recordings are what pull requests are compared with.
  push:
    branches: [main]
permissions:
  contents: read
  pull-requests: write
jobs:
  wheel:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          submodules: recursive
          persist-credentials: false
      # Here and below, replace OWNER and COMMIT with this repository's owner and a commit of it.
      - run: pipx install "git+$GITHUB_SERVER_URL/OWNER/buildmatrix@COMMIT"
      - run: buildmatrix record --out run --artifacts 'dist/*.whl' -- ./ci/build_wheel.sh
      - uses: OWNER/buildmatrix@COMMIT
        with:
          recorded: run
