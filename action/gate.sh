#!/usr/bin/env bash
# The Action's gate step. Inputs arrive as variables, so that none is ever read as shell code.
set -uo pipefail

here=$(cd "$(dirname "$0")" && pwd)
bash "$here/trust-checkout.sh"
base=$(
    cd -- "$(dirname -- "$RECIPE")" 2>/dev/null || true
    bash "$here/base.sh"
)
if [[ -z ${BASE:-}${PULL_REQUEST_BASE:-} && ${BEFORE:-} =~ [1-9a-f] && $base != "$BEFORE" ]]; then
    echo "::warning title=buildmatrix::The commit before this push could not be fetched, so the base is $base."
fi

# A hosted runner is thrown away, and has no room for a second copy of torch.
[ "${RUNNER_ENVIRONMENT:-}" != github-hosted ] || export PIP_NO_CACHE_DIR=1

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
