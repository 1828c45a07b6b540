#!/usr/bin/env bash
# In a container job the checkout is another user's, and git refuses it. The checkout action's own exception ends with
# its step. This names each such repository, submodules too, in the git settings of the job's user.
set -uo pipefail

find "${GITHUB_WORKSPACE:-$PWD}" -name .git -prune -printf '%h\0' | while IFS= read -r -d '' folder; do
    if [[ ! -O $folder || ! -O $folder/.git ]] && ! git config --global --get-all safe.directory | grep -qFx -- "$folder"; then
        git config --global --add safe.directory "$folder"
    fi
done
