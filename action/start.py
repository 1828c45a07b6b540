"""Runs buildmatrix without the folder that with-python.sh put first in LD_LIBRARY_PATH.

The loader has read the variable by now. Builds and suites inherit it, and must not find the Action's libpython. What
buildmatrix starts with its own Python does need that, and gets it from a script that stands in for `sys.executable`.
"""

import os
import runpy
import shlex
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    own, _, original = os.environ.pop("LD_LIBRARY_PATH").partition(os.pathsep)
    if original:
        os.environ["LD_LIBRARY_PATH"] = original
    with tempfile.TemporaryDirectory(dir=os.environ.get("RUNNER_TEMP")) as folder:
        python = Path(folder, "python")
        path = shlex.quote(own) + '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
        python.write_text(f'#!/bin/sh\nexport LD_LIBRARY_PATH={path}\nexec {shlex.quote(sys.executable)} "$@"\n')
        python.chmod(0o755)
        sys.executable = str(python)
        runpy.run_module("buildmatrix", run_name="__main__")
