#!/usr/bin/env bash
# The Action's gate step. Inputs arrive as variables, so that none is ever read as shell code.
set -uo pipefail

base=${BASE:-${PULL_REQUEST_BASE:-${BEFORE:-}}}
if [ -z "${BASE:-}" ] && [ "${GITHUB_EVENT_NAME:-}" = pull_request ]; then
    # The checkout is a merge into the base branch as it is now, which may be newer than the event's base.
    mapfile -t parents < <(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p')
    [ "${#parents[@]}" = 2 ] && [ "$(git rev-parse HEAD)" = "${GITHUB_SHA:-}" ] && base=${parents[0]}
fi

arguments=("--base=$base" "--out=$OUT" "--backend=$BACKEND")
while IFS= read -r name; do
    [ -z "$name" ] || arguments+=("--accept=$name")
done <<<"$ACCEPT"
[ "$HEAD_SUITE" != true ] || arguments+=(--head-suite)
[ "$STRICT" != true ] || arguments+=(--strict)

"$BUILDMATRIX" gate "${arguments[@]}" -- "$RECIPE"
code=$?

if [ ! -f "$OUT/comment.md" ]; then
    mkdir -p "$OUT"
    echo "The gate stopped with exit code $code before it had a report. The job's log says why." >"$OUT/comment.md"
elif grep -q '^ "verdict": "inconclusive"' "$OUT/report.json"; then
    echo "::warning title=buildmatrix::The gate is inconclusive. The job summary says what could not be judged."
fi
cat "$OUT/comment.md" >>"$GITHUB_STEP_SUMMARY"
echo "exit-code=$code" >>"$GITHUB_OUTPUT"
