"""Gathers what `inspect` was asked about one file."""

from dataclasses import dataclass, field
from pathlib import Path

from buildmatrix.binary.facts import Binary, Depth
from buildmatrix.binary.files import read_binary
from buildmatrix.binary.prediction import predicted_size

_QUICK_TO_READ_WHOLE = 20 * 10**6  # bytes


@dataclass(frozen=True)
class Inspection:
    """A file that has been read, and the questions to answer about it."""

    binary: Binary
    gpus: list[str]
    lists_kernels: bool
    has_read_kernels: bool
    keep: str | None = None  # an architecture list, as it was typed
    predicted_size: int | None = None  # with only the targets of `keep`
    torch_versions: list[str] = field(default_factory=list)  # that its files were held against


def inspect_file(path: Path, gpus: list[str], lists_kernels: bool, keep: str | None) -> Inspection:
    """Read a file as deeply as the questions need, and predict its size if `keep` is given."""
    # A GPU's cover is judged kernel by kernel.
    reads_kernels = lists_kernels or bool(gpus) or (path.is_file() and path.stat().st_size <= _QUICK_TO_READ_WHOLE)
    binary = read_binary(path, Depth.KERNELS if reads_kernels else Depth.HEADERS)
    if keep is None:
        return Inspection(binary, gpus, lists_kernels, reads_kernels)
    size, notes = predicted_size(path, binary, keep)
    binary.notes += notes
    return Inspection(binary, gpus, lists_kernels, reads_kernels, keep, size)
