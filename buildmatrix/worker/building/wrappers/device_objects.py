"""Keeps what each compile of device code wrote, so that the host can tell which files a kernel was made from.

The build may delete its objects, and on Docker the host sees only out/.
"""

import json
import os
import shutil

from ...compiler_command import Argument, output_of, sources


def keep_device_objects(tools: str, arguments: list[Argument], files_read: list[str] | None) -> None:
    """Link a command's output into `Home.device_objects`, beside a note of its sources and the files that it read."""
    home = os.path.dirname(tools)
    folder = os.path.join(home, "out", "device-objects")
    os.makedirs(folder, exist_ok=True)
    named = output_of(arguments)
    compiled = [os.path.relpath(source, os.path.join(home, "src")) for source in sources(arguments)]
    for output in [named] if named else [os.path.splitext(os.path.basename(name))[0] + ".o" for name in compiled]:
        if not os.path.isfile(output):
            continue
        kept = os.path.join(folder, os.urandom(8).hex())
        try:
            os.link(output, kept)
        except OSError:  # it is on another file system
            shutil.copyfile(output, kept)
        with open(f"{kept}.json", "w") as note:
            json.dump({"sources": compiled, "read": files_read}, note)
