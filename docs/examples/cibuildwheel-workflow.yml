name: wheels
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
      - run: pipx install cibuildwheel
      # cibuildwheel compiles in a container, out of sight. The wheels are judged, and build time is not measured.
      - run: buildmatrix record --out run --artifacts 'wheelhouse/*.whl' -- cibuildwheel
      - uses: OWNER/buildmatrix@COMMIT
        with:
          recorded: run
          accept: build_time
