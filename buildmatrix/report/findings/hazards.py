"""Words each hazard in one sentence: what, where, why it matters, and the flag that did it. None claims a speed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from buildmatrix.binary.names import brief, demangle, function_of, told_apart
from buildmatrix.binary.nvidia.occupancy import demand_of
from buildmatrix.hazard_kinds import HazardKind
from buildmatrix.judge.hazards.hazard import NEW_FILE, Harm, Hazard
from buildmatrix.matrix.gpus import capability_of, describe
from buildmatrix.report import phrases
from buildmatrix.report.phrases import Finding, Weight
from buildmatrix.report.render.document import code, counted, listing, plain, strong

if TYPE_CHECKING:  # `inspect` does not wait for the comparator
    from buildmatrix.judge.comparison import Comparison

_MOST_OF_A_KIND = 3
_MOST_KERNELS_IN_JSON = 200
_NAME_WIDTH = 60
_MERELY_WORTH_KNOWING = (HazardKind.NEW_LIBRARY, HazardKind.EXPORTED_SYMBOLS, HazardKind.RPATH, HazardKind.LINE_INFO)
INSTRUCTION_NAMES = {
    "fp64": "FP64",
    "tensor_core": "tensor-core",
    "async_copy": "asynchronous-copy",
    "vector_load": "vector-load",
    "vector_store": "vector-store",
    "local_memory": "local-memory",
    "total": "all",
    "fp32": "FP32",
    "flushing": "flush-to-zero",
    "approximate": "approximate",
}
_DRIVER_CAUSES = {
    "toolkit": "it is built with a newer CUDA",
    "compression": "its device code is compressed with Zstandard",
    "ptx": "the driver must compile its PTX",
    "gpu": "the GPU is that new",
}
_BROKEN_PROMISES = {  # each with the subjects and the tag
    "versions": "needs {0}, more than the tag {1} allows, so pip installs it where it cannot load",
    "processor": "is built for {0}, though the tag is {1}, so pip installs it where it cannot load",
    "suffix": "is named for one version of Python, so others that the tag {1} admits cannot import it",
    "abi3": "needs {0}, which the tag {1} rules out, so other versions of Python may not load it",
    "pages": "is linked for pages of {0}, so it does not load where they have 64 KiB, as on Grace",
}
_OF_A_FILE = {
    HazardKind.DEVICE_DEBUG: f"is built with {code('-G')}, so its kernels are not optimised",
    HazardKind.LINE_INFO: f"is built with {code('-lineinfo')}, so it carries line tables that only a profiler reads",
    HazardKind.EXEC_STACK: "asks for an executable stack, so glibc 2.41 and newer refuse to load it",
    HazardKind.FLUSH_TO_ZERO: (
        f"is linked with {code('-ffast-math')} or its like, so it flushes subnormals to zero for the whole process"
    ),
}


def hazard_json(hazard: Hazard) -> dict[str, Any]:
    """Return a hazard as data."""
    names = hazard.kernels
    return {
        "kind": hazard.kind,
        "fails": hazard.fails,
        "accepted": hazard.accepted,
        "file": hazard.file,
        "gpu": hazard.gpu,
        "kernels": list(map(demangle, names[:_MOST_KERNELS_IN_JSON])),
        "kernel_count": len(names),
        "subjects": list(map(demangle, hazard.subjects[:_MOST_KERNELS_IN_JSON])),
        "message": plain(sentence([hazard])),
    }


def hazard_findings(comparison: Comparison) -> Iterator[Finding]:
    """Yield the hazards of a comparison, the gravest first. Those that several variants share are told once."""
    from buildmatrix.judge.summaries.common_causes import FLAGS, choices_behind

    labels = {id(hazard): label for label, hazard in labelled_hazards(comparison)}
    pair_of = {id(hazard): pair for pair in comparison.pairs for hazard in pair.hazards}
    names_variants = not comparison.judges or len(comparison.pairs) > 1
    for group, text in told(sorted((hazard for _, hazard in labelled_hazards(comparison)), key=lambda h: h.rank)):
        first = group[0]
        pairs = list({id(pair): pair for each in group if (pair := pair_of.get(id(each)))}.values())
        is_paired = all(id(each) in pair_of for each in group)
        if names_variants:
            listed = listing([code(label) for label in dict.fromkeys(labels[id(each)] for each in group)])
            text = f"In {phrases.who(comparison, pairs) if is_paired else listed}, {text}"
        cause: Hashable = FLAGS if first.flags else first.kind
        if is_paired and not comparison.judges:
            cause = choices_behind(comparison, pairs) or cause
        if first.accepted:
            yield Finding(Weight.WARNING, f"{strong('Accepted with --accept:')} {text}", ("accepted", cause))
        elif first.fails and comparison.judges:
            yield Finding(Weight.FAILURE, f"{strong(f'Fails ({first.kind}):')} {text}", cause, accept=[first.kind])
        elif first.fails:
            yield Finding(Weight.OVER_BUDGET, phrases.capitalised(text), cause)
        else:
            weight = Weight.WARNING if first.kind in _MERELY_WORTH_KNOWING else Weight.HAZARD
            yield Finding(weight, phrases.capitalised(text), cause)


def labelled_hazards(comparison: Comparison) -> Iterator[tuple[str, Hazard]]:
    """Yield each hazard of a comparison, after the label of its variant."""
    for key, hazards in comparison.own_hazards.items():
        yield from ((comparison.outcomes[key].entry.label, hazard) for hazard in hazards)
    for pair in comparison.pairs:
        yield from ((phrases.pair_label(pair, comparison), hazard) for hazard in pair.hazards)


def told(hazards: Iterable[Hazard]) -> Iterator[tuple[list[Hazard], str]]:
    """Yield hazards that read alike together, with their sentence. Of each kind only the first few are spelled out."""
    alike: dict[tuple[object, ...], list[Hazard]] = defaultdict(list)
    for hazard in hazards:
        # A kernel's figures differ from GPU to GPU. The worst stands for the others, which are named.
        detail = (
            ()
            if hazard.harms
            else (hazard.about, hazard.after, hazard.cause, *hazard.versions, *hazard.subjects, *hazard.lost)
        )
        place = hazard.file if hazard.harms else None
        alike[hazard.kind, hazard.fails, hazard.accepted, place, *detail, *hazard.flags].append(hazard)
    by_kind = defaultdict(list)
    for (kind, fails, accepted, *_), group in alike.items():
        by_kind[kind, fails, accepted].append(group)
    for (kind, *_), groups in by_kind.items():
        yield from ((group, sentence(group)) for group in groups[:_MOST_OF_A_KIND])
        if rest := [hazard for group in groups[_MOST_OF_A_KIND:] for hazard in group]:
            yield rest, f"{_files(rest)} also {_has(rest)} the hazard {code(kind)}; see the JSON."


def _files(hazards: list[Hazard]) -> str:
    return listing([code(name) for name in dict.fromkeys(hazard.file for hazard in hazards)], 3)


def _has(hazards: list[Hazard]) -> str:
    return "has" if len({hazard.file for hazard in hazards}) == 1 else "have"


def _gpus(hazards: Iterable[Hazard]) -> str:
    gpus = sorted({hazard.gpu for hazard in hazards if hazard.gpu}, key=capability_of)
    return listing([describe(gpu).partition(" (")[0] for gpu in gpus], 6)


def sentence(group: list[Hazard]) -> str:
    """Return the sentence for one hazard, or for several that read alike, of which the first is the gravest."""
    first = group[0]
    text = _about_kernels(group) if first.harms else _about_files(group)
    lost, gained = ([code(flag) for flag, is_gained in first.flags if is_gained is side] for side in (False, True))
    changes = [f"{verb} {listing(flags, 3)}" for verb, flags in (("gained", gained), ("lost", lost)) if flags]
    return f"{text}; its commands {' and '.join(changes)}." if changes else f"{text}."


def _about_kernels(group: list[Hazard]) -> str:
    first = group[0]
    worst = first.harms[0]
    names = {harm.name for hazard in group for harm in hazard.harms}
    # Only those that could be taken for it are demangled in full.
    family = [name for name in names if name[:16] == worst.name[:16]][:_MOST_KERNELS_IN_JSON]
    shown = told_apart([worst.name, *family], _NAME_WIDTH)[worst.name]
    same = [hazard for hazard in group if _figures(hazard.harms[0]) == _figures(worst)]
    kernel = code(shown.partition("(")[0] if "<" not in shown and len(family) <= 1 else shown)
    text = f"{kernel} {_what_it_does(first.kind, worst, _gpus(same))}, in {code(first.file)}"
    others = [f"{counted(len(names) - 1, 'more kernel')}"] if len(names) > 1 else []
    others += [elsewhere] if (elsewhere := _gpus(h for h in group if all(h.gpu != s.gpu for s in same))) else []
    return f"{text} (also {', and '.join(others)})" if others else text


def _figures(harm: Harm) -> tuple[object, ...]:
    registers = [side.kernel.registers if side else None for side in (harm.base, harm.head)]
    return harm.name, harm.before, harm.after, harm.about, registers, harm.head.kernel.is_stub and harm.head.target


def _what_it_does(kind: HazardKind, harm: Harm, gpus: str) -> str:
    match kind:
        case HazardKind.STUB:
            code_of = f"its code for {harm.head.target} only returns, prints or traps"
            return f"{'no longer does any' if harm.base else 'does no'} work on {gpus}: {code_of}"
        case HazardKind.LAUNCH_LIMIT:
            cannot = "can no longer" if harm.base else "cannot"
            return f"{cannot} launch {harm.before:,} threads on {gpus}: {_demands(harm)}, which allow {harm.after:,}"
        case HazardKind.OCCUPANCY:
            warps = f"{harm.after} warps resident in place of {harm.before}"
            return f"keeps {warps} on {gpus}, in blocks of {harm.about} threads: {_demands(harm)}"
        case HazardKind.SPILL:
            stack = f"{harm.before:,} → {harm.after:,}" if harm.base else f"{harm.after:,}"
            return f"spills registers or keeps arrays in local memory on {gpus}: {stack} bytes of stack"
        case HazardKind.ASSERTS:
            count = f": {harm.before:,} → {harm.after:,} instructions" if harm.before and harm.after else ""
            return f"now checks assertions on {gpus}{count}"
        case HazardKind.FAST_MATH:
            how = "flushes subnormals to zero" if harm.about == "flushing" else "approximates"
            return f"now uses fast maths on {gpus}: it {how}, and its answers may change or become NaN"
        case _:
            change = "gained" if harm.after else "lost all"
            count = f"{harm.before:,} → {harm.after:,}"
            return f"{change} {INSTRUCTION_NAMES[harm.about]} instructions on {gpus}: {count}"


def _demands(harm: Harm) -> str:
    old = demand_of(harm.base.kernel, harm.base.target) if harm.base else None
    new = demand_of(harm.head.kernel, harm.head.target)
    assert new
    if old is None:
        return f"{new.registers} registers"
    changes = [f"{old.registers} → {new.registers} registers"] if new.registers > old.registers else []
    changes += [f"{old.shared:,} → {new.shared:,} bytes of shared memory"] if new.shared > old.shared else []
    return " and ".join(changes)


def _about_files(group: list[Hazard]) -> str:
    first = group[0]
    files = _files(group) if _has(group) == "has" else f"each of {_files(group)}"
    subjects = listing([code(brief(name, _NAME_WIDTH) if name.startswith("_Z") else name) for name in first.subjects])
    match first.kind:
        case HazardKind.LOST_KERNEL:
            functions = [code(name) for name in dict.fromkeys(map(function_of, first.lost))]
            what = (
                listing(functions)
                if len(functions) == len(first.lost)
                else f"{counted(len(first.lost), 'instance')} of {listing(functions)}"
            )
            why = f", though {code(first.cause)} and all that it includes are unchanged" if first.is_left_out else ""
            return f"{files} no longer has {what} for any GPU{why}"
        case HazardKind.MISSING_LIBRARY if first.before:
            return f"{files} has no path to {subjects} of its own wheel, so it does not load"
        case HazardKind.MISSING_LIBRARY:
            path = code(first.cause) if first.cause else "a path outside the wheel"
            return f"{files} finds {subjects} only through {path}, so the wheel loads only where it was built"
        case HazardKind.PLATFORM_TAG:
            return f"{files} {_BROKEN_PROMISES[first.about].format(subjects, code(first.cause))}"
        case HazardKind.TORCH_VERSION:
            admitted = f"torch {listing(first.versions)}" + (
                f", which {code(first.cause)} admits" if first.cause else ""
            )
            return f"{files} does not load on {admitted}: it needs {subjects}"
        case HazardKind.CXX_RUNTIME:
            clash = "which can crash a process that has another, as torch's does"
            return f"{files} exports its own copy of the C++ runtime, among {first.after} symbols, {clash}"
        case HazardKind.LOST_EXPORTS:
            return f"{files} no longer exports {subjects}: {first.before} → {first.after} symbols"
        case HazardKind.OPENMP:
            where = f" in {subjects}" if first.subjects else " for some of its loops" * (first.about == "some")
            return f"{files} no longer uses OpenMP{where}"
        case HazardKind.DUPLICATE_FILES:
            return f"{files} is in the wheel again as {subjects}, which takes {first.after}; keep one"
        case HazardKind.RPATH:
            return f"{files} looks for libraries in {subjects}, so what it loads depends on what a machine has there"
        case HazardKind.NATIVE_CPU:
            flag = code(first.cause)
            return f"{files} is built with {flag}, so it may crash on a processor older than the build machine's"
        case HazardKind.NEW_LIBRARY if first.cause == NEW_FILE:
            return f"{files} is new, and needs {subjects} to load, which the base did not"
        case HazardKind.NEW_LIBRARY:
            return f"{files} now needs {subjects} to load"
        case HazardKind.EXPORTED_SYMBOLS:
            symbols = f"{first.after} strong symbols in place of {first.before}"
            return f"{files} exports {symbols}, and those that it used to hide can clash with another library's"
        case HazardKind.DRIVER:
            each = "" if all(hazard.before == first.before for hazard in group) else f" for {_gpus([first])}"
            why = _DRIVER_CAUSES[first.cause or ""]
            return f"{files} needs {first.after} on {_gpus(group)}, where {first.before} was enough{each}: {why}"
        case _:
            return f"{files} {_OF_A_FILE[first.kind]}"
