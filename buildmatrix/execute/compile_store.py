"""The store of compiles, as the host keeps it: its size, and the entries that travel to and from an image.

The wrappers read and write the entries. worker/building/compile_store says what those are.
"""

import contextlib
import json
import os
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import file_digest
from buildmatrix.units import parse_bytes
from buildmatrix.worker.building.compile_store.entries import read_summary
from buildmatrix.worker.building.compile_store.records import StoreRequest, Summary
from buildmatrix.worker.spec import Home

FOLDER = "compiles"
SIZE_VARIABLE = "BUILDMATRIX_STORE_SIZE"
_DEFAULT_SIZE = "5 GB"
_BLOCK_BYTES = 4096
_BROUGHT = "stored-compiles"  # in a home that cannot reach the store
_ENTRY = "[0-9a-f]" * 64 + "/" + "[0-9a-f]" * 64


@dataclass(frozen=True)
class StoreUse:
    """How one build uses the store."""

    store: "CompileStore"
    command_id: str
    tools: str  # a key of the backend and the kind of tools
    reuses: bool

    def link(self, home: Path) -> None:
        """Have a home on this machine read and write the store itself."""
        self._request(home, str(self.store.folder), str(self.store.folder))

    def bring(self, home: Path) -> None:
        """Copy the entries that it may need into a home that is built elsewhere. It leaves new ones in out/."""
        for entry in self.store.entries_for(Home(home).source, self.tools) if self.reuses else []:
            copy = home / _BROUGHT / entry.parent.name / entry.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # another run has just trimmed the store
                shutil.copyfile(entry, copy)
                entry.touch()
        self._request(home, _BROUGHT, f"out/{FOLDER}")

    def take_back(self, home: Path) -> None:
        """Move the entries that a build made elsewhere into the store."""
        made = Home(home).out / FOLDER
        for entry in made.glob(_ENTRY):
            kept = self.store.folder / entry.parent.name / entry.name
            kept.parent.mkdir(exist_ok=True)
            entry.replace(kept)
            kept.touch()
        shutil.rmtree(made, ignore_errors=True)

    def _request(self, home: Path, read_from: str, write_to: str) -> None:
        request = StoreRequest(
            read_from=read_from,
            write_to=write_to,
            reuses=self.reuses,
            command_id=self.command_id,
            tools=self.tools,
        )
        Home(home).store_request.write_text(json.dumps(request))


class CompileStore:
    """The cache's folder of compiles."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        try:
            self._most_bytes = parse_bytes(os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE)
        except ValueError as error:
            raise InputError(f"{SIZE_VARIABLE}: {error}") from None

    @property
    def folder(self) -> Path:
        """Return the store's folder, and create it if need be."""
        return self._cache.folder(FOLDER)

    def trim(self) -> None:
        """Remove the files that were used longest ago, until the store is within its size."""
        files = []
        for path in self.folder.glob("*/*"):
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size + _BLOCK_BYTES, path))
        excess = sum(size for _, size, _ in files) - self._most_bytes
        for _, size, path in sorted(files):
            if excess <= 0:
                break
            excess -= size
            with contextlib.suppress(OSError):  # its key has other entries, or another run was quicker
                path.unlink()
                path.parent.rmdir()

    def entries_for(self, source: Path, tools: str) -> list[Path]:
        """Return the entries that were made from files that this source has, or from what those entries made."""

        @cache
        def digest(name: str) -> str | None:
            return file_digest(source / name) if (source / name).is_file() else None

        waiting: dict[Path, Summary] = {}
        for path in self.folder.glob(_ENTRY):
            with contextlib.suppress(OSError, ValueError, KeyError):
                summary = read_summary(str(path))
                if summary["tools"] == tools and all(digest(name) == was for name, was in summary["sources"].items()):
                    waiting[path] = summary
        chosen: list[Path] = []
        products: set[str] = set()
        while ready := [path for path, summary in waiting.items() if products.issuperset(summary["objects"])]:
            chosen += ready
            products.update(product for path in ready for product in waiting.pop(path)["products"])
        return chosen
