"""What `inspect` prints."""

from dataclasses import asdict
from typing import Any

from buildmatrix.binary.coverage import cover_of, files_without_cover, is_cover_unknown, unused_targets
from buildmatrix.binary.facts import FOR_LINKING, Binary, device_part, linking_part
from buildmatrix.binary.inspection import Inspection
from buildmatrix.binary.names import demangle, told_apart
from buildmatrix.binary.nvidia.drivers import driver_for
from buildmatrix.judge.hazards.of_files import hazards_of
from buildmatrix.matrix.archs import in_order
from buildmatrix.matrix.gpus import describe
from buildmatrix.report.findings.hazards import hazard_json, told
from buildmatrix.report.findings.loading import loading_sentences, torch_json
from buildmatrix.report.phrases import NOT_MEASURED, capitalised, lacking_files, part_order
from buildmatrix.report.render.document import Block, Bullets, Heading, Table, capped, code, listing
from buildmatrix.units import format_bytes, format_ratio

_MOST_KERNELS = 30
_MOST_UNCOVERED = 3
_MOST_TARGETS = 20
_MOST_NEEDS = 12
_NAME_WIDTH = 60
_MOST_FILES = 20
_AMD_FIELDS = ("spills", "scalar_registers", "scalar_spills")
_KERNELS_NOT_READ = "Its kernels were not read, so their hazards and debug information are not shown. Add --kernels."


def inspection_json(inspection: Inspection) -> dict[str, Any]:
    """Return what `inspect --format json` prints."""
    binary = inspection.binary
    gpus = inspection.gpus
    covers = {gpu: cover_of(binary, gpu) for gpu in gpus}
    targets: dict[str, dict[str, int]] = {
        name: {"bytes": binary.targets[name].bytes} for name in in_order(binary.targets)
    }
    result: dict[str, Any] = {
        "schema": 1,
        "size": binary.size,
        "unpacked_size": binary.unpacked_size,
        "parts": binary.parts,
        "targets": targets,
        "coverage": {gpu: None if is_cover_unknown(binary, gpu) else cover.level for gpu, cover in covers.items()},
        "uncovered_kernels": {
            gpu: list(map(demangle, cover.uncovered)) for gpu, cover in covers.items() if cover.level == "partial"
        },
        "uncovered_files": {gpu: files_without_cover(binary, gpu) for gpu in gpus if binary.files},
        "unread": binary.unread,
        **torch_json(binary, inspection.torch_versions),
        "unused_targets": unused_targets(binary, gpus) if gpus else None,
        "needs": asdict(binary.needs),
        "notes": _notes(inspection),
        "hazards": list(map(hazard_json, hazards_of(binary, gpus))),
        "files": [_file_json(binary, file, gpus) for file in binary.files],
    }
    if inspection.predicted_size is not None:
        result["predicted_size"] = inspection.predicted_size
    if inspection.lists_kernels:
        for target, found in binary.targets.items():
            targets[target]["kernels"] = found.kernel_count
        result["kernels"] = _kernels_json(binary)
    return result


def _notes(inspection: Inspection) -> list[str]:
    binary = inspection.binary
    notes = list(binary.notes)
    if binary.targets and not inspection.has_read_kernels:
        notes.append(_KERNELS_NOT_READ)
    start = linking_part("lto_")
    capabilities = [part.removeprefix(start) for part in binary.parts if part.startswith(start)]
    if only_lto := [f"sm_{number}" for number in capabilities if f"sm_{number}" not in binary.targets]:
        notes.append(f"For {listing(only_lto)} it has only LTO-IR, which no GPU runs until it is linked.")
    return notes


def _file_json(wheel: Binary, file: Binary, gpus: list[str]) -> dict[str, Any]:
    drivers = {gpu: driver_for(file, gpu) for gpu in gpus}
    return {
        "name": file.name,
        "size": file.size,
        "packed_size": wheel.packed_sizes[file.name],
        "parts": file.parts,
        "targets": in_order(file.targets),
        "coverage": {gpu: cover_of(file, gpu).level for gpu in gpus},
        "driver": {gpu: need and need.cuda for gpu, need in drivers.items()},
        "needs": asdict(file.needs),
        "torch": torch_json(file, list(file.torch))["torch"],
    }


def _kernels_json(binary: Binary) -> list[dict[str, Any]]:
    kernels: dict[str, dict[str, Any]] = {}
    for target, found in binary.targets.items():
        for name, kernel in found.kernels.items():
            if name not in kernels:
                kernels[name] = {"name": demangle(name), "symbol": name, "targets": {}}
            kernels[name]["targets"][target] = {
                "size": kernel.size,
                "registers": kernel.registers,
                "stack": kernel.stack,
                "shared": kernel.shared,
                "max_threads": kernel.max_threads,
                "is_stub": kernel.is_stub,
            }
            if kernel.spills is not None:
                kernels[name]["targets"][target] |= {field: getattr(kernel, field) for field in _AMD_FIELDS}
    return list(kernels.values())


def inspection_blocks(inspection: Inspection) -> list[Block]:
    """Return the report on one file: its parts, and its GPU cover and kernels if they were asked for."""
    binary = inspection.binary
    hazards = [capitalised(text) for _, text in told(hazards_of(binary, inspection.gpus))]
    blocks: list[Block] = [
        Heading(f"{code(binary.name)}: {format_bytes(binary.size)}", 1),
        Bullets([*_sentences(inspection), *hazards, *_notes(inspection)]),
        _parts_table(binary, inspection.lists_kernels),
    ]
    if len(binary.files) > 1:
        blocks.append(_files_table(binary, inspection.gpus))
    if inspection.gpus:
        rows = [_cover_row(binary, gpu) for gpu in inspection.gpus]
        blocks.append(Table(["GPU", "Cover", "Uses", "Cannot run"], rows))
    if inspection.lists_kernels and binary.kernels_by_targets:
        blocks.append(_kernels_table(binary))
    return blocks


def _parts_table(binary: Binary, counts_kernels: bool) -> Table:
    counts = {device_part(target): f"{found.kernel_count:,}" for target, found in binary.targets.items()}
    header = ["Part", "On disk", "Share"]
    if counts_kernels:
        header.append("Kernels")
    rows = []
    for part in sorted(binary.parts, key=part_order):
        size = binary.parts[part]
        row = [part, format_bytes(size), f"{size / binary.size:.1%}"]
        if counts_kernels:
            row.append(counts.get(part, ""))
        rows.append(row)
    return Table(header, rows)


def _files_table(wheel: Binary, gpus: list[str]) -> Table:
    files = sorted(wheel.files, key=lambda file: -wheel.packed_sizes[file.name])
    rows = [
        [
            code(file.name),
            format_bytes(wheel.packed_sizes[file.name]),
            format_bytes(file.size),
            *(cover_of(file, gpu).level if file.kernels_by_targets else "no kernels" for gpu in gpus),
            listing([f"{family}_{version}" for family, version in file.needs.versions.items()]),
        ]
        for file in files[:_MOST_FILES]
    ]
    return Table(["File", "Packed", "Unpacked", *gpus, "Needs"], capped(rows, _MOST_FILES, len(files)))


def _kernels_table(binary: Binary) -> Table:
    kernels = [
        (kernel, name, target) for target, found in binary.targets.items() for name, kernel in found.kernels.items()
    ]
    # Machine code comes before PTX, which has no registers and whose size is that of its text.
    kernels.sort(key=lambda item: (item[0].registers is None, -item[0].size))
    names = told_apart((name for _, name, _ in kernels[:_MOST_KERNELS]), _NAME_WIDTH)
    rows = []
    for kernel, name, target in kernels[:_MOST_KERNELS]:
        resources = ["n/a" if n is None else f"{n:,}" for n in (kernel.registers, kernel.stack, kernel.shared)]
        rows.append([code(names[name]), target, format_bytes(kernel.size), *resources])
    header = ["Largest kernels", "Target", "Code", "Registers", "Stack bytes", "Shared bytes"]
    return Table(header, capped(rows, _MOST_KERNELS, len(kernels)))


def _cover_row(binary: Binary, gpu: str) -> list[str]:
    cover = cover_of(binary, gpu)
    missing = ""
    if cover.level == "partial" and len(binary.files) > 1:
        missing = lacking_files(binary, gpu)
    elif cover.level == "partial":
        names = list(map(code, told_apart(cover.uncovered[:_MOST_UNCOVERED], _NAME_WIDTH).values()))
        if len(cover.uncovered) > _MOST_UNCOVERED:
            names.append(f"{len(cover.uncovered) - _MOST_UNCOVERED} more")
        missing = listing(names)
    level = NOT_MEASURED if is_cover_unknown(binary, gpu) else cover.level
    return [describe(gpu), level, " ".join(in_order(cover.used_targets)), missing]


def _sentences(inspection: Inspection) -> list[str]:
    binary = inspection.binary
    needs = binary.needs
    device = sum(binary.parts.get(device_part(target), 0) for target in binary.targets)
    is_for_linking = any(part.startswith(FOR_LINKING) for part in binary.parts)
    none = "It has no device code that a GPU can load." if is_for_linking else "It has no device code."
    lines = [f"Device code is {device / binary.size:.0%} of it."] if binary.targets else [] if binary.unread else [none]
    lines += loading_sentences(binary, inspection.torch_versions)
    if binary.unpacked_size is not None:
        lines.append(
            f"It unpacks to {format_bytes(binary.unpacked_size)}. The parts are shares of the compressed size."
        )
    if inspection.predicted_size is not None:
        size = f"{format_bytes(inspection.predicted_size)} ({format_ratio(inspection.predicted_size / binary.size)})"
        lines.append(f"Built for {code(inspection.keep)} alone, it would be about {size}.")
    if inspection.gpus and (idle := unused_targets(binary, inspection.gpus)):
        spare = format_bytes(sum(binary.parts.get(device_part(target), 0) for target in idle))
        lines.append(f"None of these GPUs uses {listing(idle, _MOST_TARGETS)} ({spare}).")
    if wanted := [*(f"{family}_{version}" for family, version in needs.versions.items()), *needs.libraries]:
        lines.append(f"To load, it needs {listing(wanted, _MOST_NEEDS)}.")
    if needs.cuda:
        lines.append(f"Its PTX needs a driver for CUDA {needs.cuda} or newer.")
    return lines
