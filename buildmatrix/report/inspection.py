"""What `inspect` prints."""

from dataclasses import asdict, dataclass
from typing import Any

from buildmatrix.binary.coverage import cover_of, unused_targets
from buildmatrix.binary.facts import Binary, device_part
from buildmatrix.binary.names import brief, demangle
from buildmatrix.matrix.archs import in_order
from buildmatrix.matrix.gpus import describe
from buildmatrix.report.build_detail import part_order
from buildmatrix.report.document import Block, Bullets, Heading, Table, capped, code, listing
from buildmatrix.units import format_bytes, format_ratio

_MOST_KERNELS = 30


@dataclass(frozen=True)
class Inspection:
    binary: Binary
    gpus: list[str]
    lists_kernels: bool
    keep: str | None = None
    predicted_size: int | None = None


def inspection_json(inspection: Inspection) -> dict[str, Any]:
    binary, gpus = inspection.binary, inspection.gpus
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
        "coverage": {gpu: cover.level for gpu, cover in covers.items()},
        "uncovered_kernels": {
            gpu: list(map(demangle, c.uncovered)) for gpu, c in covers.items() if c.level == "partial"
        },
        "unused_targets": unused_targets(binary, gpus) if gpus else None,
        "needs": asdict(binary.needs),
        "notes": binary.notes,
    }
    if inspection.predicted_size is not None:
        result["predicted_size"] = inspection.predicted_size
    if inspection.lists_kernels:
        kernels: dict[str, dict[str, Any]] = {}
        for target, found in binary.targets.items():
            targets[target]["kernels"] = found.kernel_count
            for name, k in found.kernels.items():
                resources = {"size": k.size, "registers": k.registers, "stack": k.stack, "shared": k.shared}
                kernels.setdefault(name, {"name": demangle(name), "symbol": name, "targets": {}})["targets"][target] = (
                    resources
                )
        result["kernels"] = list(kernels.values())
    return result


def inspection_blocks(inspection: Inspection) -> list[Block]:
    binary = inspection.binary
    counts = {device_part(target): f"{found.kernel_count:,}" for target, found in binary.targets.items()}
    columns = 4 if inspection.lists_kernels else 3
    parts = [
        [part, format_bytes(binary.parts[part]), f"{binary.parts[part] / binary.size:.1%}", counts.get(part, "")][
            :columns
        ]
        for part in sorted(binary.parts, key=part_order)
    ]
    blocks: list[Block] = [
        Heading(f"{code(binary.name)}: {format_bytes(binary.size)}", 1),
        Bullets([*_sentences(inspection), *binary.notes]),
        Table(["Part", "On disk", "Share", "Kernels"][:columns], parts),
    ]
    if inspection.gpus:
        blocks.append(
            Table(["GPU", "Cover", "Uses", "Cannot run"], [_cover_row(binary, gpu) for gpu in inspection.gpus])
        )
    if inspection.lists_kernels and binary.kernels_by_targets:
        kernels = [(k, name, target) for target, found in binary.targets.items() for name, k in found.kernels.items()]
        kernels.sort(key=lambda item: (item[0].registers is None, -item[0].size))
        rows = [
            [code(brief(name, 60)), target, format_bytes(k.size), *("n/a" if n is None else f"{n:,}" for n in k[3:])]
            for k, name, target in kernels[:_MOST_KERNELS]
        ]
        header = ["Largest kernels", "Target", "Code", "Registers", "Stack bytes", "Shared bytes"]
        blocks.append(Table(header, capped(rows, _MOST_KERNELS, len(kernels))))
    return blocks


def _cover_row(binary: Binary, gpu: str) -> list[str]:
    cover = cover_of(binary, gpu)
    missing = listing([code(brief(name, 60)) for name in cover.uncovered[:3]] + [""] * len(cover.uncovered[3:]))
    return [
        describe(gpu),
        cover.level,
        " ".join(in_order(cover.used_targets)),
        missing if cover.level == "partial" else "",
    ]


def _sentences(inspection: Inspection) -> list[str]:
    binary, needs = inspection.binary, inspection.binary.needs
    device = sum(binary.parts.get(device_part(target), 0) for target in binary.targets)
    lines = [f"Device code is {device / binary.size:.0%} of it." if binary.targets else "It has no device code."]
    if binary.unpacked_size is not None:
        lines.append(
            f"It unpacks to {format_bytes(binary.unpacked_size)}. The parts are shares of the compressed size."
        )
    if inspection.predicted_size is not None:
        size = f"{format_bytes(inspection.predicted_size)} ({format_ratio(inspection.predicted_size / binary.size)})"
        lines.append(f"Built for {code(inspection.keep)} alone, it would be about {size}.")
    if inspection.gpus and (idle := unused_targets(binary, inspection.gpus)):
        spare = format_bytes(sum(binary.parts.get(device_part(target), 0) for target in idle))
        lines.append(f"None of these GPUs uses {listing(idle, 20)} ({spare}).")
    if wanted := [*(f"{family}_{version}" for family, version in needs.versions.items()), *needs.libraries]:
        lines.append(f"To load, it needs {listing(wanted, 12)}.")
    if needs.cuda:
        lines.append(f"Its PTX needs a driver for CUDA {needs.cuda} or newer.")
    return lines
