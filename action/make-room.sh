#!/usr/bin/env bash
# Saving writes an archive of the store to the same disk. If that might not fit, what can be made again goes first.
set -uo pipefail

for root in "${BUILDMATRIX_CACHE:?}"/buildmatrix-*; do
    [ -d "$root/compiles" ] || continue
    needed=$(du -sk "$root/compiles" | cut -f1)
    free=$(df -Pk "$root" | awk 'NR == 2 { print $4 }')
    if [ "$free" -lt $((2 * needed)) ]; then
        rm -rf "$root/builds" "$root/downloads" "$root/tools" || true
    fi
done
