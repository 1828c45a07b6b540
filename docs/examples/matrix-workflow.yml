name: build matrix
on: pull_request
permissions:
  contents: read
concurrency:
  group: build-matrix-${{ github.ref }}
  cancel-in-progress: true
env:
  # Replace OWNER and COMMIT with this repository's owner and a commit of it.
  TOOL: git+https://github.com/OWNER/buildmatrix@COMMIT
jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx install "$TOOL"
      - id: plan
        run: |
          matrix=$(buildmatrix plan --format github --shards 16)
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"

  build:
    needs: plan
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          submodules: recursive
          persist-credentials: false
      - run: pipx install "$TOOL"
      # HEAD is the pull request merged into its base. Without --base, variants are compared with the baseline.
      - run: buildmatrix build --base HEAD^ --shard "$SHARD" --backend local --out "$RUNNER_TEMP/shard"
        env:
          SHARD: ${{ matrix.shard }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: shard-${{ matrix.index }}
          path: ${{ runner.temp }}/shard
          overwrite: true

  bench:
    needs: build
    # Also after a failed shard, which becomes a row in the report. Never a fork's code on your own machine.
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: shard-*
          path: ${{ runner.temp }}/shards
      - name: Merge and time
        run: |
          cd "$RUNNER_TEMP"
          python3 -m venv tool && tool/bin/pip install --quiet "$TOOL"
          mapfile -t shards < <(find shards -name buildmatrix-run.json -printf '%h\n')
          # 1 and 3 are verdicts, which bench gives again with the timings.
          tool/bin/buildmatrix merge "${shards[@]}" --out merged || [[ $? == [13] ]]
          tool/bin/buildmatrix bench merged
      - if: ${{ !cancelled() }}
        run: cat "$RUNNER_TEMP/merged/comment.md" >>"$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: report
          path: |
            ${{ runner.temp }}/merged
            !${{ runner.temp }}/merged/handover
          overwrite: true

  # The only job that can write, and it runs none of the pull request's code.
  comment:
    needs: bench
    if: ${{ !cancelled() && needs.bench.result != 'skipped' }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: report
      # This edits the last comment of any workflow. If others comment too, use action/comment.py, which finds its own.
      - run: gh pr comment "$NUMBER" --repo "$GITHUB_REPOSITORY" --body-file comment.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
