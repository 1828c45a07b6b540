"""An entry's file: a line with its `Summary`, a line with its `Manifest`, and then the content of each output."""

import json
import os
from typing import Any

from .records import CompileRecord, Summary
from .states import masked_digest


class StoredCompile:
    """One stored run of a command. Opening a damaged one raises OSError or ValueError."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.identity = os.path.basename(path)
        with open(path, "rb") as file:
            file.readline()
            self.manifest: CompileRecord = _record(file.readline())
            self._outputs_start = file.tell()

    def contents(self) -> list[bytes]:
        """Return the content of each output, or raise ValueError if one is damaged."""
        outputs = self.manifest["outputs"]
        with open(self.path, "rb") as file:
            file.seek(self._outputs_start)
            contents = [file.read(output["size"]) for output in outputs]
        for output, content in zip(outputs, contents, strict=True):
            if masked_digest(content, self.manifest["names"]) != output["digest"]:
                raise ValueError(f"{self.path} is damaged")
        return contents


def read_summary(path: str) -> Summary:
    """Return an entry's first line, or raise OSError or ValueError."""
    with open(path, "rb") as file:
        summary: Summary = _record(file.readline())
    return summary


def _record(line: bytes) -> Any:
    if not line.startswith(b"{"):
        raise ValueError("the line holds no record")
    return json.loads(line)


def write_entry(path: str, summary: Summary, manifest: CompileRecord, contents: list[bytes]) -> None:
    """Put an entry in place by a rename, so that no other build sees a part of it."""
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".{os.urandom(8).hex()}")
    try:
        with open(partial, "wb") as file:
            file.writelines([json.dumps(summary).encode(), b"\n", json.dumps(manifest).encode(), b"\n", *contents])
        os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.unlink(partial)
