#!/usr/bin/env bash
# The buildmatrix that the Action installed.
set -eu

here=$(dirname "$0")
exec bash "$here/with-python.sh" "$RUNNER_TEMP/buildmatrix-tool/bin/python" -I "$here/start.py" "$@"
