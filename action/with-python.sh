#!/usr/bin/env bash
# Runs one command where $PYTHON can find its libpython, which it otherwise does only in a hosted runner's tool cache.
set -eu

export LD_LIBRARY_PATH=${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
exec "$@"
