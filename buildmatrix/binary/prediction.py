"""The size that a shorter architecture list would give."""

import zipfile
import zlib
from itertools import chain
from pathlib import Path

from buildmatrix.binary.facts import Binary, Depth, device_part, linking_part
from buildmatrix.binary.wheels import deflated_size, members_of, pieces
from buildmatrix.errors import InputError
from buildmatrix.matrix.archs import AMD_TARGET, in_order, parse_archs, target_named


def predicted_size(path: Path, binary: Binary, archs: str) -> tuple[int, list[str]]:
    """Return the size that the file would have if it were built for `archs` alone.

    With it comes a note for each target whose size had to be taken from another.
    """
    try:
        for_amd = [target_named(match[0]) for match in AMD_TARGET.finditer(archs)]
        rest = AMD_TARGET.sub("", archs)
        wanted = [*for_amd, *(parse_archs(rest) if rest.strip(" ,;") or not for_amd else ())]
    except ValueError as error:
        raise InputError(f"--keep: {error}") from None
    present = [target_named(name) for name in binary.targets]
    spare_ptx = [target for target in present if target.is_ptx]
    kept = set()
    added = 0  # bytes of PTX that is wanted more often than the file has it
    notes = []
    for target in wanted:
        if target in present:
            kept.add(str(target))
        elif target.is_ptx and spare_ptx:
            # Dropping the newest architecture moves the PTX to an older one. Its size hardly changes.
            twin = str(min(spare_ptx, key=lambda other: abs(other.number - target.number)))
            if twin in kept or target_named(twin) in wanted:
                added += binary.parts.get(device_part(twin), 0)
            kept.add(twin)
            notes.append(f"The file has no {target}, so its size is taken to be that of {twin}.")
        else:
            raise InputError(
                f"{path}: has no {target}, so its size cannot be predicted. "
                f"--keep takes some of: {', '.join(in_order(binary.targets)) or '(it has no device code)'}."
            )
    dropped = binary.targets.keys() - kept
    if any(name.startswith("gfx") for name in dropped):
        notes.append("If AMD's targets are compressed against each other, dropping one saves less than this.")
    if binary.unpacked_size is not None:
        return _wheel_size_without(path, dropped) + added, notes
    for_linking = [binary.parts.get(linking_part(name), 0) for name in dropped if not target_named(name).is_ptx]
    return binary.size - sum(binary.targets[name].bytes for name in dropped) - sum(for_linking) + added, notes


def _wheel_size_without(path: Path, targets: set[str]) -> int:
    """Return the size that a wheel would have without these targets.

    Each library is compressed again, since targets compress against each other.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        for info, content, _, spans in members_of(file, Depth.HEADERS):
            kept = [span for span in spans if span.target not in targets]
            if len(kept) < len(spans):
                is_stored = info.compress_type == zipfile.ZIP_STORED
                level = zlib.Z_NO_COMPRESSION if is_stored else zlib.Z_DEFAULT_COMPRESSION
                before, after = (
                    deflated_size(chain.from_iterable(pieces(content, span) for span in some), level)
                    for some in (spans, kept)
                )
                size -= round(info.compress_size * (1 - after / before))
    return size
