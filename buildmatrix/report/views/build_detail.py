"""The folded sections about builds and their files."""

from collections import Counter
from collections.abc import Iterator

from buildmatrix.binary.coverage import cover_of, gpus_to_watch
from buildmatrix.binary.facts import Binary, Kernel
from buildmatrix.binary.names import told_apart
from buildmatrix.judge.binaries import KernelChange
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.costs.build_cost import arch_seconds
from buildmatrix.judge.flags import LINK
from buildmatrix.matrix.archs import in_order
from buildmatrix.matrix.gpus import describe
from buildmatrix.report import phrases
from buildmatrix.report.findings.hazards import INSTRUCTION_NAMES
from buildmatrix.report.phrases import part_order, side_label
from buildmatrix.report.render.document import Block, Heading, Paragraph, Table, capped, code, folded, listing
from buildmatrix.results.records import Build
from buildmatrix.units import format_bytes, format_seconds

_MOST_ROWS = 40
_MOST_COLUMNS = 12


def build_sections(comparison: Comparison) -> list[Block]:
    """Return the folded sections on size, kernels, GPU cover, build cost and flags."""
    builds = [(side_label(comparison, o), o.good_build) for o in comparison.outcomes.values() if o.good_build]
    left_out = len(builds) - _MOST_COLUMNS
    more = []
    if left_out > 0:
        more.append(Paragraph(f"Here and below, the largest builds are shown. The JSON has {left_out:,} more."))
        builds[1:] = sorted(builds[1:], key=lambda item: -item[1].binary.size)[: _MOST_COLUMNS - 1]
    return [
        *folded("Size by part", [*_sizes(builds), *more]),
        *folded("Kernels that changed", _kernels(comparison)),
        *folded("Who can run it", _coverage(builds, comparison.run.manifest.gpus)),
        *folded("Build cost", _costs([(label, build) for label, build in builds if build.seconds or build.commands])),
        *folded("Flags that really changed", _flags(comparison)),
    ]


def _across(title: str, columns: list[str], values: list[dict[str, str]]) -> Table:
    rows = [[name, *(cells.get(name, "") for cells in values)] for name in dict.fromkeys(n for v in values for n in v)]
    return Table([title, *columns], rows)


def _sizes(builds: list[tuple[str, Build]]) -> Iterator[Block]:
    parts = sorted({part for _, build in builds for part in build.binary.parts}, key=part_order)
    values = [
        {part: format_bytes(b.binary.parts[part]) if part in b.binary.parts else "none" for part in parts}
        | {"total": f"{b.binary.size:,} B"}
        | ({"unpacked": format_bytes(b.binary.unpacked_size)} if b.binary.unpacked_size else {})
        for _, b in builds
    ]
    yield _across("Part", [label for label, _ in builds], values)


def _resource(change: KernelChange, field: str) -> str:
    def shown(kernel: Kernel | None) -> str:
        value = getattr(kernel, field) if kernel else None
        return "n/a" if value is None else f"{value:,}"

    before, after = shown(change.base), shown(change.head)
    return after if before == after else f"{before} → {after}"


def _instruction_changes(change: KernelChange) -> str:
    old, new = (kernel.instructions if kernel else None for kernel in (change.base, change.head))
    if not (old and new):
        return "n/a"
    counts = zip(new._fields, old, new, strict=True)
    moved = [
        f"{INSTRUCTION_NAMES[kind]} {had:,} → {has:,}"
        for kind, had, has in counts
        if had != has and None not in (had, has)
    ]
    return ", ".join(moved) or ("same counts" if new.total and old.total else "n/a")


def _kernels(comparison: Comparison) -> Iterator[Block]:
    what = {
        "code": "its code",
        "constants": "constants or functions in its file",
        "added": "added",
        "removed": "removed",
    }
    with_changes = [pair for pair in comparison.pairs if pair.kernels]
    for pair in with_changes[:_MOST_COLUMNS]:
        yield Heading(f"{code(phrases.pair_label(pair, comparison))}, the most harmed first", 4)
        harmed = list(dict.fromkeys(harm.name for hazard in pair.hazards for harm in hazard.harms))
        places = {name: place for place, name in enumerate(harmed)}
        changes = sorted(pair.kernels, key=lambda c: (places.get(c.name, len(places)), -c.growth))[:_MOST_ROWS]
        names = told_apart(change.name for change in changes)
        rows = [
            [
                code(names[c.name]),
                c.target,
                what[c.kind],
                *(_resource(c, f) for f in ("size", "registers", "stack", "shared")),
                _instruction_changes(c),
            ]
            for c in changes
        ]
        header = [
            "Kernel",
            "Target",
            "What changed",
            "Code bytes",
            "Registers",
            "Stack bytes (spills)",
            "Shared bytes",
            "Instructions",
        ]
        yield Table(header, capped(rows, _MOST_ROWS, len(pair.kernels)))


def _cover(binary: Binary, gpu: str) -> str:
    level = cover_of(binary, gpu).level
    return (
        f"partial: cannot run {phrases.lacking_files(binary, gpu)}"
        if level == "partial" and len(binary.files) > 1
        else level
    )


def _coverage(builds: list[tuple[str, Build]], gpus: list[str]) -> Iterator[Block]:
    if not any(build.binary.kernels_by_targets for _, build in builds):
        return
    binaries = [build.binary for _, build in builds]
    levels = {gpu: [_cover(binary, gpu) for binary in binaries] for gpu in gpus or gpus_to_watch(binaries)}
    rows = [[describe(gpu), *found] for gpu, found in levels.items() if gpus or set(found) != {"none"}]
    yield Table(["GPU", *(label for label, _ in builds)], rows)
    yield Paragraph("jit: the driver compiles PTX at first use. partial: some kernels cannot run.")


def _costs(builds: list[tuple[str, Build]]) -> Iterator[Block]:
    labels = [label for label, _ in builds]
    totals = []
    for _, build in builds:
        totals.append({
            "build time": phrases.amount("build_time", build.seconds),
            "outside the compilers": phrases.amount("build_time", build.outside.seconds if build.outside else None),
            "largest compile": phrases.amount("build_memory", build.peak_memory),
            "compiles run, reused": "{ran:,}, {reused:,}".format(**build.compiles),
        })  # fmt: skip
    yield _across("Whole build", labels, totals)
    by_arch = [arch_seconds(build) for _, build in builds]
    archs = ["host", *in_order(name for seconds in by_arch for name in seconds if name != "host")]
    if len(archs) > 1:
        values = [{a: format_seconds(seconds[a]) if a in seconds else "none" for a in archs} for seconds in by_arch]
        yield _across("Compiler time", labels, values)
    slowest: Counter[str] = Counter()  # milliseconds, by file
    by_file: list[dict[str, str]] = []
    for _, build in builds:
        by_file.append({})
        for command in build.commands:
            name = code(command.name) if command.sources else command.name
            slowest[name] = max(slowest[name], round(command.seconds * 1000))
            by_file[-1][name] = f"{format_seconds(command.seconds)}, {format_bytes(command.peak_memory)}"
            by_file[-1][name] += ", carried over" if command.reused else ""
            if command.unmeasured:
                by_file[-1][name] = f"{phrases.NOT_MEASURED}: {command.unmeasured}"
    rows = [[name, *(cells.get(name, "none") for cells in by_file)] for name, _ in slowest.most_common()]
    yield Table(["Source file: time, peak memory", *labels], capped(rows, _MOST_ROWS))


def _flags(comparison: Comparison) -> Iterator[Block]:
    rows = [
        [
            code(phrases.pair_label(pair, comparison)),
            "gained" if change.is_gained else "lost",
            code(change.flag),
            listing([file if file == LINK else code(file) for file in change.files]),
        ]
        for pair in comparison.pairs
        for change in pair.flags
    ]
    yield Table(["Variant", "Change", "Flag", "In"], capped(rows, 2 * _MOST_ROWS))
