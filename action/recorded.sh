#!/usr/bin/env bash
# The Action's step for a recorded build: compares it with the one in $KEPT, and leaves it there to be saved.
set -uo pipefail

here=$(cd "$(dirname "$0")" && pwd)
bash "$here/trust-checkout.sh"
most_comment_bytes=60000
arguments=()
while IFS= read -r name; do
    [ -z "$name" ] || arguments+=("--accept=$name")
done <<<"$ACCEPT"
[ "$STRICT" != true ] || arguments+=(--strict)
mkdir -p "$OUT"

if [ -f "$KEPT/buildmatrix-run.json" ]; then
    "$BUILDMATRIX" compare --format=markdown "${arguments[@]}" -- "$KEPT" "$RECORDED" >"$OUT/report.md"
    code=$?
    base=$(git rev-parse --verify --quiet --end-of-options "$(bash "$here/base.sh")^{commit}")
    [[ -n $base && $RESTORED_KEY = *"-$base-"* ]] ||
        warning="The base commit has no recording, so this is against the default branch's newest, with its other changes."
else
    "$BUILDMATRIX" report --format=markdown -- "$RECORDED" >"$OUT/report.md"
    code=$?
    warning="Nothing was compared: the default branch has no recording yet."
    [[ $code != 0 || $STRICT != true ]] || code=5
fi

{
    [ -z "${warning:-}" ] || printf '**%s**\n\n' "$warning"
    if [ ! -s "$OUT/report.md" ]; then
        echo "The comparison stopped with exit code $code before it had a report. The job's log says why."
    elif [ "$(wc -c <"$OUT/report.md")" -gt $most_comment_bytes ]; then
        sed '/^<details/,$d' "$OUT/report.md" | head -c $most_comment_bytes
    else
        cat "$OUT/report.md"
    fi
} >"$OUT/comment.md"
[ -z "${warning:-}" ] || echo "::warning title=buildmatrix::$warning"
cat "$OUT/comment.md" >>"$GITHUB_STEP_SUMMARY"
echo "exit-code=$code" >>"$GITHUB_OUTPUT"

# A build that failed must not become the base of later ones.
rm -rf -- "$KEPT"
if "$BUILDMATRIX" report -- "$RECORDED" >/dev/null 2>&1; then
    mkdir -p -- "$(dirname -- "$KEPT")"
    cp -r -- "$RECORDED" "$KEPT"
fi
