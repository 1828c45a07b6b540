#!/usr/bin/env bash
# Writes the step outputs that say which cache to restore, and whether this run may save one.
set -uo pipefail

here=$(cd "$(dirname "$0")" && pwd)
bash "$here/trust-checkout.sh"
# A recipe that is not there is for the gate to report.
cd -- "$(dirname -- "$RECIPE")" 2>/dev/null || true

# As a digest, a name holds nothing that a key forbids, and cannot be the start of another gate's.
gate=$(printf '%s\n' "$NAME" "$BACKEND${RECORDED:+ recorded}" | sha256sum)
prefix=buildmatrix-compiles-$RUNNER_OS-$RUNNER_ARCH-${gate:0:16}-
base=$(git rev-parse --verify --quiet --end-of-options "$(bash "$here/base.sh")^{commit}")

case $GITHUB_EVENT_NAME in
    # GitHub starts these on the default branch alone.
    schedule) save=true ;;
    push | workflow_dispatch) [ "$GITHUB_REF" = "refs/heads/$DEFAULT_BRANCH" ] && save=true || save=false ;;
    *) save=false ;;
esac
# A workflow of the default branch can still check out a pull request.
[ "$(git rev-parse HEAD)" = "$GITHUB_SHA" ] || save=false

{
    echo "save=$save"
    # A key is written once, so each attempt has its own, and can complete a store that an earlier one left half full.
    echo "key=$prefix$GITHUB_SHA-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
    echo "restore-keys<<END"
    [ -n "${RECORDED:-}" ] || echo "$prefix$GITHUB_SHA-"
    [ -z "$base" ] || echo "$prefix$base-"
    echo "$prefix"
    echo END
    echo "paths<<END"
    if [ -n "${RECORDED:-}" ]; then
        echo "${RUNNER_TEMP:-}/buildmatrix-recorded/${gate:0:16}"
    else
        printf '%s\n' "${RUNNER_TEMP:-}"/buildmatrix-cache/'*'/{compiles,locks}
    fi
    echo END
} >>"$GITHUB_OUTPUT"
