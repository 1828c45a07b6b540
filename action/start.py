"""Runs buildmatrix without the folder that with-python.sh put first in LD_LIBRARY_PATH.

The loader has read the variable by now. Builds and suites inherit it, and must not find the Action's libpython.
"""

import os
import runpy

if __name__ == "__main__":
    if original := os.environ.pop("LD_LIBRARY_PATH").partition(os.pathsep)[2]:
        os.environ["LD_LIBRARY_PATH"] = original
    runpy.run_module("buildmatrix", run_name="__main__")
