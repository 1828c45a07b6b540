#!/usr/bin/env bash
# Prints the commit that the gate compares with. Run it in the repository.
set -uo pipefail

# Tells whether the clone has a commit, after trying to fetch it. Only a shallow clone may be left shallow.
available() {
    [[ $1 =~ ^[0-9a-f]+$ && ! $1 =~ ^0+$ ]] || return 1
    git cat-file -e "$1^{commit}" && return
    local options=(--quiet --no-tags --no-recurse-submodules)
    [ "$(git rev-parse --is-shallow-repository)" != true ] || options+=(--depth=1)
    GIT_TERMINAL_PROMPT=0 git fetch "${options[@]}" origin "$1"
} 2>/dev/null

mapfile -t parents < <(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p')

if [ -n "${BASE:-}" ]; then
    base=$BASE
elif [[ ${GITHUB_EVENT_NAME:-} = pull_request && ${#parents[@]} = 2 && $(git rev-parse HEAD) = "${GITHUB_SHA:-}" ]]; then
    # The checkout is a merge into the base branch as it is now, which may be newer than the event's base.
    base=${parents[0]}
elif [ -n "${PULL_REQUEST_BASE:-}" ]; then
    # No stand-in for this one: any other commit would let part of the pull request through unjudged.
    base=$PULL_REQUEST_BASE
elif available "${BEFORE:-}"; then
    base=$BEFORE
elif available "${parents[0]:-}"; then
    base=${parents[0]}
else
    base=HEAD
fi
printf '%s\n' "$base"
