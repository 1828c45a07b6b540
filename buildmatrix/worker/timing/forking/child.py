"""Makes a fork of the parent into one variant's benchmark process, or starts afresh if it would not be the same."""

import contextlib
import ctypes
import importlib
import mmap
import os
import random
import runpy
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .observing import ObservedStart, real_files

_MOST_PADDING_BYTES = 1 << 16  # under the size from which malloc maps memory of its own
_MOST_PADDING_PAGES = 1 << 10
_MOST_SMALL_OBJECTS = 1 << 11
_LARGEST_SMALL_OBJECT = 480  # Python keeps those of up to 512 bytes in pools of its own
_padding: list[object] = []


@dataclass(frozen=True)
class Order:
    """What an agent asks of the parent: the process that `python -m module PIPES arguments` would be."""

    module: str
    arguments: list[str]
    variables: dict[str, str]
    start: str  # the working folder
    log: str
    scratch: str  # the agent's
    library_folders: list[str]  # one for each of the parent's slots
    worker_parent: str
    child: str = __name__


def become(order: Order, pipes: list[int], slots: list[int], modules: list[str], variables: dict[str, str]) -> None:
    """Run the ordered process to its end. The parent imported `modules`, and they set `variables`."""
    log = os.open(order.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    os.close(log)
    os.chdir(order.start)
    # The loader read the library path as the parent started. Its entries name descriptors, which can be changed.
    for slot, folder in zip(slots, order.library_folders, strict=True):
        opened = os.open(folder, os.O_RDONLY)
        os.dup2(opened, slot, inheritable=False)
        os.close(opened)
    arguments = [*map(str, pipes), *order.arguments]
    observed = ObservedStart.read(Path(order.scratch))
    if "torch" not in modules or not real_files(modules).items() <= observed.modules.items() or _has_opened_a_gpu():
        os.execve(sys.executable, [sys.executable, "-m", order.module, *arguments], order.variables)

    os.environ.clear()
    os.environ.update(order.variables | variables)
    tempfile.tempdir = None
    sys.path[:] = observed.search_path
    sys.path_importer_cache.clear()
    sys.modules.pop("sitecustomize", None)
    importlib.import_module("sitecustomize")
    _pad_memory()
    sys.argv[1:] = arguments
    runpy.run_module(order.module, run_name="__main__", alter_sys=True)


def _has_opened_a_gpu() -> bool:
    """Tell whether CUDA has started, which it must not have before a fork."""
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(descriptor).startswith(("/dev/nvidia", "/dev/dxg")):
                return True
    return bool(sys.modules["torch"].cuda.is_initialized())


def _pad_memory() -> None:
    """Give this process a layout of its own, as the kernel does a fresh one: of its heap, mappings and objects."""
    chance = random.Random()
    _padding.append(ctypes.create_string_buffer(chance.randrange(_MOST_PADDING_BYTES)))
    # Unused mappings take no memory. Several fill the gaps that a library might otherwise always land in.
    _padding.extend(mmap.mmap(-1, chance.randint(1, _MOST_PADDING_PAGES >> n) * mmap.PAGESIZE) for n in range(10))
    count = chance.randrange(_MOST_SMALL_OBJECTS)
    _padding.extend(bytes(chance.randrange(_LARGEST_SMALL_OBJECT)) for _ in range(count))
