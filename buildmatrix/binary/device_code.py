"""Gathers the fatbins of one file into its targets and kernels."""

import sys
from collections import defaultdict
from typing import IO

from buildmatrix.binary import fatbin
from buildmatrix.binary.cubin import cubin_kernels
from buildmatrix.binary.facts import Binary, TargetCode, add_kernel, device_part, version_key
from buildmatrix.binary.names import stable_name
from buildmatrix.binary.ptx import ptx_kernels, toolkit_of_isa
from buildmatrix.binary.spans import Span
from buildmatrix.matrix.archs import in_order


def read_device_code(file: IO[bytes], sections: list[tuple[int, int]], binary: Binary, kernels: bool) -> list[Span]:
    """Fill in the targets of `binary`, and return the span of each image.

    Each of `sections` is a start and an end in the file. Without `kernels`, no image is unpacked.
    """
    spans = []
    symbols: dict[str, set[str]] = defaultdict(set)  # by target
    groups: dict[frozenset[str], set[str]] = defaultdict(set)  # kernels, by the targets that a fatbin has for them
    toolkits = set()
    fatbins = (images for start, end in sections for images in fatbin.fatbins(file, start, end))
    for images in fatbins:
        targets_of: dict[str, set[str]] = defaultdict(set)
        for image in images:
            spans.append(Span(image.offset, image.size, device_part(image.target or "for linking")))
            if not image.target:
                continue
            code = binary.targets.setdefault(image.target, TargetCode())
            code.bytes += image.size
            is_ptx = image.target.startswith("compute")
            if is_ptx:
                toolkits.add(toolkit_of_isa(image.isa))
            if not kernels:
                continue
            read_kernels = ptx_kernels if is_ptx else cubin_kernels
            for symbol, kernel in read_kernels(fatbin.unpack(file, image)).items():
                symbols[image.target].add(sys.intern(symbol))
                name = sys.intern(stable_name(symbol))
                add_kernel(code, name, kernel)
                targets_of[name].add(image.target)
        for name, targets in targets_of.items():
            groups[frozenset(targets)].add(name)
    for target, found in symbols.items():
        binary.targets[target].kernel_count = len(found)
    binary.kernels_by_targets = {" ".join(in_order(targets)): sorted(names) for targets, names in groups.items()}
    binary.needs.cuda = max(filter(None, toolkits), key=version_key, default=None)
    return spans
