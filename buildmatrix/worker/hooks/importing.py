"""The build of a project that compiles as it is imported. Its arguments are the names in `project.load`."""

from __future__ import annotations

import importlib
import os
import sys

from ..build_result import IMPORT_CUT_SHORT, NO_DRIVER


def main() -> None:
    """Import each module, and call the function that follows its name after a colon, if one does."""
    sys.path[:0] = [os.getcwd(), os.path.join(os.getcwd(), "src")]
    names = sys.argv[1:]
    del sys.argv[1:]  # a module may read its command line
    for name in names:
        module_name, _, function = name.partition(":")
        try:
            module = importlib.import_module(module_name)
            if function:
                getattr(module, function)()
        except (OSError, ImportError, RuntimeError) as error:
            if not NO_DRIVER.search(str(error)):
                raise
            print(IMPORT_CUT_SHORT, flush=True)
