name: nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions: {}
concurrency: nightly
env:
  # Replace OWNER and COMMIT with this repository's owner and a commit of it.
  TOOL: git+https://github.com/OWNER/buildmatrix@COMMIT
  BRANCH: build-history
jobs:
  # This job runs the project's build, so it can write nothing.
  track:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      exit-code: ${{ steps.track.outputs.exit-code }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - run: pipx install "$TOOL"
      - name: Take the history from its branch
        run: |
          mkdir -p "$RUNNER_TEMP/history"
          if git rev-parse --quiet --verify "origin/$BRANCH"; then
            git archive "origin/$BRANCH" | tar -x -C "$RUNNER_TEMP/history"
          fi
      - name: Track
        id: track
        run: |
          code=0
          buildmatrix track --history "$RUNNER_TEMP/history" --format markdown >"$RUNNER_TEMP/report.md" || code=$?
          cat "$RUNNER_TEMP/report.md" >>"$GITHUB_STEP_SUMMARY"
          echo "exit-code=$code" >>"$GITHUB_OUTPUT"
          # 1 is a signal and 3 a broken variant. Both are in the history, which must be kept.
          [[ $code == [013] ]]
      - uses: actions/upload-artifact@v6
        with:
          name: night
          path: |
            ${{ runner.temp }}/history
            ${{ runner.temp }}/report.md
          overwrite: true
      - uses: actions/upload-pages-artifact@v5
        with:
          path: ${{ runner.temp }}/history

  record:
    needs: track
    runs-on: ubuntu-latest
    permissions:
      contents: write
      issues: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          name: night
          path: ${{ runner.temp }}/night
      # Before the night is kept: if this fails, the next night raises the signal again.
      - name: Open or update the issue
        if: needs.track.outputs.exit-code == '1'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          body="$RUNNER_TEMP/night/report.md"
          gh label create buildmatrix --force --description "Raised by the nightly build"
          number=$(gh issue list --label buildmatrix --state open --json number --jq '.[0].number // empty')
          if [[ -n $number ]]; then
            gh issue comment "$number" --body-file "$body"
          else
            gh issue create --label buildmatrix --title "The nightly build found a regression" --body-file "$body"
          fi
      - name: Keep the history on its branch
        run: |
          if git fetch --depth 1 origin "$BRANCH"; then
            git switch --create "$BRANCH" FETCH_HEAD
          else
            git switch --orphan "$BRANCH"
          fi
          find "$RUNNER_TEMP/night/history" -mindepth 1 -maxdepth 1 \
            \( -name nights -o -name reports -o -name locks \) -exec cp -r {} . \;
          git add --all
          if ! git diff --cached --quiet; then
            git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com \
              commit --message "Track $GITHUB_SHA"
            git push origin "$BRANCH"
          fi
      - name: Fail if a variant is broken
        if: needs.track.outputs.exit-code == '3'
        run: exit 1

  # In the repository's settings, under Pages, choose GitHub Actions as the source.
  publish:
    needs: track
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
