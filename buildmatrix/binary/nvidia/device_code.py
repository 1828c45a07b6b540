"""Gathers the fatbins of one file into its targets and kernels."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

import zstandard

from buildmatrix.binary.facts import (
    DEBUG_INFO,
    Binary,
    Depth,
    Module,
    TargetCode,
    add_kernel,
    device_part,
    linking_part,
    newest,
)
from buildmatrix.binary.names import stable_name
from buildmatrix.binary.nvidia import fatbin
from buildmatrix.binary.nvidia.cubin import read_cubin
from buildmatrix.binary.nvidia.ptx import read_ptx, toolkit_of_isa
from buildmatrix.binary.nvidia.spans import Span
from buildmatrix.matrix.archs import in_order

Ranges = list[tuple[int, int]]  # each a start and an end
_SAMPLE_BYTES = 1 << 18


def read_device_code(file: IO[bytes], loaded: Ranges, relocatable: Ranges, binary: Binary, depth: Depth) -> list[Span]:
    """Fill in the targets of `binary`, and return the spans of its images.

    `loaded` has the fatbins that the driver loads, and `relocatable` those that they were linked from.
    """
    reader = _Reader(file, binary, depth)
    targets_by_fatbin = [reader.take(images, is_for_linking=False) for images in _fatbins(file, loaded)]
    objects = list(_fatbins(file, relocatable))
    # Where no linked code fits a GPU, the driver compiles and links the objects again. That takes the PTX of them all.
    can_relink = all(any(_is_ptx(image) for image in images) for images in objects)
    relinked: dict[str, set[str]] = defaultdict(set)
    for images in objects:
        usable = [image for image in images if can_relink and _is_ptx(image)]
        reader.spans += [_span_of(image, is_for_linking=True) for image in images if image not in usable]
        for name, targets in reader.take(usable, is_for_linking=True).items():
            relinked[name] |= targets

    groups: dict[frozenset[str], set[str]] = defaultdict(set)  # kernels, by the targets that a fatbin has for them
    linked = {name for targets_of in targets_by_fatbin for name in targets_of}
    targets_by_fatbin.append({name: set() for name in relinked.keys() - linked})
    for targets_of in targets_by_fatbin:
        for name, targets in targets_of.items():
            groups[frozenset(targets | relinked.get(name, set()))].add(name)
    binary.kernels_by_targets = {" ".join(in_order(targets)): sorted(names) for targets, names in groups.items()}
    for target, symbols in reader.symbols.items():
        binary.targets[target].kernel_count = len(symbols)
    return reader.spans


def read_module(image: fatbin.Image, content: bytes, depth: Depth) -> Module:
    """Return what an image holds, given its unpacked content."""
    return read_ptx(content, depth) if _is_ptx(image) else read_cubin(content, image.capability, depth)


def note_origin(binary: Binary, module: Module) -> None:
    """Note what one of a file's modules shows of how it was built."""
    assert binary.traits
    binary.needs.toolkit = newest([binary.needs.toolkit, module.toolkit])
    binary.traits.has_device_debug |= module.has_device_debug
    binary.traits.has_line_info |= bool(module.debug_ranges) and not module.has_device_debug


def _fatbins(file: IO[bytes], sections: Ranges) -> Iterator[list[fatbin.Image]]:
    return (images for start, end in sections for images in fatbin.fatbins(file, start, end))


def _is_ptx(image: fatbin.Image) -> bool:
    return (image.target or "").startswith("compute")


def _span_of(image: fatbin.Image, is_for_linking: bool) -> Span:
    if image.target is None:
        return Span(image.offset, image.size, linking_part(f"lto_{image.capability}"))
    part = linking_part(image.target) if is_for_linking else device_part(image.target)
    return Span(image.offset, image.size, part, image.target, image)


class _Reader:
    def __init__(self, file: IO[bytes], binary: Binary, depth: Depth) -> None:
        self._file = file
        self._binary = binary
        self._depth = depth
        self.spans: list[Span] = []
        self.symbols: dict[str, set[str]] = defaultdict(set)  # by target

    def take(self, images: list[fatbin.Image], is_for_linking: bool) -> dict[str, set[str]]:
        """Add one fatbin's images to the binary, and return the targets that it has for each kernel."""
        targets_of: dict[str, set[str]] = defaultdict(set)
        for image in images:
            span = _span_of(image, is_for_linking)
            if image.target:
                code = self._binary.targets.setdefault(image.target, TargetCode())
                code.bytes += image.size
                code.is_zstd |= image.is_zstd
                if _is_ptx(image):
                    self._binary.needs.cuda = newest([self._binary.needs.cuda, toolkit_of_isa(image.isa)])
            if image.target and self._depth is not Depth.HEADERS:
                content = fatbin.unpack(self._file, image)
                module = read_module(image, content, self._depth)
                note_origin(self._binary, module)
                code.unpacked_bytes += len(content)
                for symbol, kernel in module.kernels.items():
                    self.symbols[image.target].add(sys.intern(symbol))
                    name = sys.intern(stable_name(symbol))
                    if (known := code.kernels.get(name)) and kernel.code in known.code:
                        code.copies[name] = code.copies.get(name, 1) + 1
                    add_kernel(code, name, kernel)
                    targets_of[name].add(image.target)
                # Debug information lies all over an image. It is counted as if it lay at the end.
                if debug := _debug_bytes(image, content, module):
                    span = span._replace(size=span.size - debug)
                    self.spans.append(Span(span.offset + span.size, debug, DEBUG_INFO, image.target))
            self.spans.append(span)
        return targets_of


def _debug_bytes(image: fatbin.Image, content: bytes, module: Module) -> int:
    """Return how much of an image on disk is debug information. In a compressed one that is an estimate."""
    if not module.debug_ranges:
        return 0
    payload = image.size - image.header_size
    debug = b"".join(content[start:end] for start, end in module.debug_ranges) + bytes(module.debug_overhead)
    share = _packed_size(debug) / _packed_size(content) if image.is_compressed else len(debug) / len(content)
    return round(payload * min(share, 1))


def _packed_size(content: bytes) -> float:
    """Return about what some bytes compress to, from a piece of every eight."""
    step = 8 * _SAMPLE_BYTES
    sample = b"".join(content[start : start + _SAMPLE_BYTES] for start in range(0, len(content), step))
    sample = content if len(content) <= step else sample
    return len(zstandard.compress(sample, 1)) * len(content) / max(len(sample), 1)
