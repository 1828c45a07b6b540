"""Gathers the HIP bundles of one file, or a loose code object, into its targets and kernels."""

from collections import defaultdict
from typing import IO

from buildmatrix.binary.amd.bundles import bundles, contents
from buildmatrix.binary.amd.code_objects import read_code_object
from buildmatrix.binary.facts import UNREAD, Binary, Depth, Kernel, TargetCode, add_kernel, device_part
from buildmatrix.binary.names import stable_name
from buildmatrix.binary.nvidia.spans import Span
from buildmatrix.matrix.archs import AMD_TARGET, in_order


def read_hip_sections(file: IO[bytes], sections: list[tuple[int, int]], binary: Binary, depth: Depth) -> list[Span]:
    """Add the bundles between each start and end to the targets of `binary`, and return their spans."""
    spans = []
    groups: dict[str, set[str]] = defaultdict(set)  # kernels, by the targets that a bundle has for them
    for bundle in (bundle for start, end in sections for bundle in bundles(file, start, end)):
        targets_of: dict[str, set[str]] = defaultdict(set)
        for entry, content in contents(file, bundle, reads_code=depth is not Depth.HEADERS):
            # Targets are compressed against each other, so each counts by its share of the unpacked bundle.
            offset, size = (number * bundle.size // bundle.unpacked_size for number in (entry.offset, entry.size))
            target = _target_of(entry.name)
            found = read_code_object(content) if target and content else None
            if not target or (content and not found):
                spans.append(Span(bundle.offset + offset, size, UNREAD))
                continue
            spans.append(Span(bundle.offset + offset, size, device_part(target), target))
            for name in _add(binary, target, size, len(content), found[1] if found else {}):
                targets_of[name].add(target)
        for name, targets in targets_of.items():
            groups[" ".join(in_order(targets))].add(name)
    binary.kernels_by_targets |= {targets: sorted(names) for targets, names in groups.items()}
    return spans


def read_loose_object(content: bytes, binary: Binary) -> list[Span]:
    """Fill in `binary` from a code object that is a file of its own, and return its span."""
    binary.is_loose = True
    found = read_code_object(content)
    if not (found and (target := _target_of(found[0]))):
        binary.unread = ["HIP"]
        return [Span(0, len(content), UNREAD)]
    if names := _add(binary, target, len(content), len(content), found[1]):
        binary.kernels_by_targets = {target: sorted(names)}
    return [Span(0, len(content), device_part(target), target)]


def _target_of(name: str) -> str | None:
    """Return the target in a name like hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-, or None if it names no GPU."""
    processor, *features = f"gfx{name.partition('-gfx')[2]}".split(":")
    return processor + ":xnack+" * ("xnack+" in features) if AMD_TARGET.fullmatch(processor) else None


def _add(binary: Binary, target: str, size: int, unpacked: int, kernels: dict[str, Kernel]) -> list[str]:
    code = binary.targets.setdefault(target, TargetCode())
    code.bytes += size
    code.unpacked_bytes += unpacked
    names = list(map(stable_name, kernels))
    for name, kernel in zip(names, kernels.values(), strict=True):
        add_kernel(code, name, kernel)
    code.kernel_count = len(code.kernels)
    return names
