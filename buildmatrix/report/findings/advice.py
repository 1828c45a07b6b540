"""What `advise` prints, and the one sentence of advice for a build that is past its limit."""

import json
from collections.abc import Iterator
from typing import Any

from buildmatrix.binary.coverage import cover_of
from buildmatrix.binary.facts import Binary
from buildmatrix.binary.names import demangle, told_apart
from buildmatrix.judge.advice.options import FIRST_CUDA_WITH_COMPRESS_MODE, Advice, WayToShip, toolkit_of
from buildmatrix.judge.advice.question import AdviceOnRun
from buildmatrix.judge.advice.waste import duplicates_in, families_in
from buildmatrix.matrix.archs import Targets, cmake_list, gencode_flags, parse_archs, torch_list
from buildmatrix.report.findings.hazards import INSTRUCTION_NAMES
from buildmatrix.report.render.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
    Verbatim,
    capped,
    code,
    counted,
    listing,
    plain,
    strong,
)
from buildmatrix.units import format_bytes, format_percent, format_ratio, format_seconds

_MOST_ROWS = 5
_MOST_IN_JSON = 200
_NAME_WIDTH = 70


def _spelled(targets: Targets) -> str:
    """Return a list as torch spells it, unless it has PTX without its machine code, which torch cannot say."""
    return torch_list(targets) if _torch_can_say(targets) else ";".join(map(str, targets))


def _torch_can_say(targets: Targets) -> bool:
    return bool(targets) and parse_archs(torch_list(targets)) == tuple(sorted(targets))


def _nvcc_flags(advice: Advice, option: WayToShip) -> list[str]:
    mode = option.packing.compress
    has_modes = toolkit_of(advice.binary) >= FIRST_CUDA_WITH_COMPRESS_MODE
    return ["-Xfatbin=-compress-all", *([f"--compress-mode={mode}"] if has_modes else [])] if mode else []


def _changes(advice: Advice, option: WayToShip) -> str:
    """Return what to do, in words."""
    steps = (
        [f"keep one copy of {listing([code(c[0]) for c in advice.binary.duplicates] or ['each file'])}"]
        if advice.spare_copies
        else []
    )
    if tuple(sorted(option.archs.targets)) != advice.current:
        steps.append(f"build for {code(_spelled(option.archs.targets))}")
    if flags := _nvcc_flags(advice, option):
        steps.append(f"add {code(' '.join(flags))}")
    if option.packing.strip:
        steps.append("strip it" + (f", without {code('-lineinfo')}" if advice.binary.has_line_info else ""))
    return listing(steps) or "ship it as it is"


def _given_up(option: WayToShip) -> list[str]:
    archs = option.archs
    items = [f"machine code for {listing(archs.compiling)}, which would compile PTX"] if archs.compiling else []
    items += [
        f"{INSTRUCTION_NAMES[kind]} paths in {counted(count, 'kernel')} on {gpu}"
        for (gpu, kind), count in archs.lost_paths.items()
    ]
    items += [f"{gpu}'s own code, for {target}" for gpu, target in archs.sharing.items()]
    items += ["older drivers"] if option.needs_newer_driver else []
    items += ["some build time"] if option.packing.compress else []
    if option.left_without_ptx:
        items.append(f"PTX, without which {listing(option.left_without_ptx, 8)} cannot run some or all kernels")
    items += ["PTX for future GPUs"] if option.drops_forward_ptx else []
    items += ["symbols for debugging"] if option.packing.strip else []
    return items


def advice_sentence(advice: Advice) -> str:
    """Return the first option in one sentence."""
    if advice.unserved:
        gpus = listing(advice.unserved)
        return f"For {gpus} it has no code, or stubs in place of some kernels, so build for that once, and ask again."
    first = advice.options[0]
    size = f"about {strong(format_bytes(first.size))}"
    cost = f"gives up {listing(_given_up(first), 6) or 'nothing that a listed GPU uses'}"
    if not first.fits:
        return f"Nothing fits: the closest is to {_changes(advice, first)}, which makes {size} and {cost}."
    start = "To fit, " if advice.max_size is not None and advice.binary.size > advice.max_size else "The advice: "
    return f"{start}{_changes(advice, first)}, which makes {size} and {cost}."


def _by_hand(advice: Advice, option: WayToShip) -> list[str]:
    """Return what must be removed for an option's size, since no added line can undo it."""
    steps = []
    if tuple(sorted(option.archs.targets)) != advice.current:
        steps.append(
            f"Remove any {code('-gencode')} or {code('-arch')} that applies to the whole project, and its own list "
            f"of architectures: they override or extend these lines. "
            f"In a recipe, {code('impose_archs = true')} does that."
        )
    if option.packing.strip and advice.binary.has_line_info:
        steps.append(f"Remove {code('-lineinfo')} or {code('--generate-line-info')} from the project's flags for nvcc.")
    if advice.spare_copies:
        copies = listing(list(map(code, advice.spare_copies)), 8)
        steps.append(f"Leave {copies} out of the wheel, which stores a link as a copy. Keep the name that is loaded.")
    return steps


def _lines(advice: Advice, option: WayToShip) -> dict[str, str]:
    """Return what to paste into each kind of build file."""
    targets, nvcc = option.archs.targets, _nvcc_flags(advice, option)
    link = ["-s"] if option.packing.strip else []
    setup, cmake, recipe = [], [], []
    is_for_torch = _torch_can_say(targets) and not any(target.suffix == "f" for target in targets)
    if is_for_torch:
        setup.append(f'os.environ["TORCH_CUDA_ARCH_LIST"] = "{torch_list(targets)}"')
    if own := [*([] if is_for_torch else gencode_flags(targets)), *nvcc]:
        setup.append(f'extra_compile_args["nvcc"] += {json.dumps(own)}')
    is_for_cmake = not any(target.suffix for target in targets)  # only its newest versions know the suffixes
    if targets:
        cmake.append(f'set(CMAKE_CUDA_ARCHITECTURES "{cmake_list(targets) if is_for_cmake else "OFF"}")')
        recipe += ["[matrix]", f'archs = "{_spelled(targets)}"']
    if own := [*([] if is_for_cmake else gencode_flags(targets)), *nvcc]:
        cmake.append(f'string(APPEND CMAKE_CUDA_FLAGS " {" ".join(own)}")')
    if link:
        setup.append('extra_link_args += ["-s"]')
        cmake.append("add_link_options(-s)")
    if flags := [f"{key} = {json.dumps(value)}" for key, value in (("nvcc", nvcc), ("link", link)) if value]:
        recipe += ["[matrix.flags]", f"advised = {{ {', '.join(flags)} }}"]
    files = {"setup.py": setup, "CMakeLists.txt": cmake, "buildmatrix.toml": recipe}
    return {name: "\n".join(lines) for name, lines in files.items() if lines}


def _compiler_seconds(answer: AdviceOnRun, option: WayToShip) -> float | None:
    kept = {*option.archs.sources, *(str(target._replace(is_ptx=False)) for target in option.archs.targets)}
    seconds = answer.compiler_seconds
    return sum(spent for name, spent in seconds.items() if name in (*kept, "host")) if len(seconds) > 1 else None


def _notes(answer: AdviceOnRun) -> Iterator[str]:
    advice = answer.advice
    if advice.binary.unread:
        yield "Some of its device code cannot be read. That stays in every option, and its cover is not measured."
    elif not advice.binary.kernels_by_targets:
        yield "It has no kernels, so no GPU runs any of it, and there are no targets to choose among."
    if any(target.startswith("gfx") for target in advice.binary.targets):
        yield f"Its code for AMD stays in every option. {code('inspect --keep')} weighs a shorter list of that."
    if answer.variant:
        yield f"It starts from the variant {code(answer.variant)}, which has the most targets."
    if advice.has_several_lists:
        yield "Its libraries target different architectures. The sizes assume that none gains a target."
    if advice.sampled_share < 1:
        yield f"Compression was tried on a sample: {format_percent(round(advice.sampled_share, 3))} of the device code."
    if not advice.knows_packings:
        yield "This run did not measure compression or stripping. For those, give advise the wheel or library."
    if any(option.archs.is_estimated for option in advice.options):
        yield "The size of new PTX is estimated from the PTX that is there."
    lacking = [gpu for gpu in advice.gpus if cover_of(advice.binary, gpu).level == "partial"]
    if lacking and advice.options:
        yield f"Some kernels are not built for {listing(lacking)} today. No option adds them, or drops another."
    if any(file.traits and file.traits.has_device_debug for file in advice.binary.each_file):
        yield f"It is built with {code('-G')}, which distorts its sizes. Build it without, and run advise again."


def advice_json(answer: AdviceOnRun) -> dict[str, Any]:
    """Return what `advise --format json` prints."""
    advice = answer.advice
    return {
        "schema": 1,
        "size": advice.binary.size,
        "max_size": advice.max_size,
        "advice": plain(advice_sentence(advice)),
        "options": [
            {
                "archs": _spelled(option.archs.targets),
                "compress": option.packing.compress,
                "strip": option.packing.strip,
                "predicted_size": option.size,
                "fits": option.fits,
                "coverage": option.coverage,
                "driver": option.driver and option.driver.cuda,
                "gives_up": _given_up(option),
                "compiler_seconds": _compiler_seconds(answer, option),
                "lines": _lines(advice, option),
                "by_hand": list(map(plain, _by_hand(advice, option))),
            }
            for option in advice.options
        ],
        "duplicates": [
            found._replace(kernel=demangle(found.kernel))._asdict()
            for found in duplicates_in(advice.binary)[:_MOST_IN_JSON]
        ],
        "families": [family._asdict() for family in families_in(advice.binary)[:_MOST_IN_JSON]],
        "notes": list(map(plain, _notes(answer))),
    }


def advice_blocks(answer: AdviceOnRun) -> list[Block]:
    """Return the advice, each option with its lines to paste, and where the device code repeats itself."""
    advice = answer.advice
    limit = f", for a limit of {format_bytes(advice.max_size)}" if advice.max_size is not None else ""
    blocks: list[Block] = [
        Heading(f"{code(answer.title)}: {format_bytes(advice.binary.size)}{limit}", 1),
        Bullets([advice_sentence(advice), *_notes(answer)]),
    ]
    if advice.options:
        blocks.append(_options_table(answer))
    for number, option in enumerate(advice.options, start=1):
        lines, by_hand = _lines(advice, option), _by_hand(advice, option)
        if lines or by_hand:
            blocks.append(Heading(f"Option {number}: {_changes(advice, option)}", 4))
        if by_hand:
            blocks.append(Bullets(by_hand))
        if lines:
            blocks.append(Verbatim("\n".join(f"# {name}\n{text}" for name, text in lines.items())))
    return [*blocks, *_waste(advice.binary)]


def _options_table(answer: AdviceOnRun) -> Table:
    advice = answer.advice
    has_times = len(answer.compiler_seconds) > 1
    rows = []
    for number, option in enumerate(advice.options, start=1):
        size = f"{format_bytes(option.size)} ({format_ratio(option.size / advice.binary.size)})"
        seconds = [format_seconds(_compiler_seconds(answer, option) or 0)] if has_times else []
        driver = str(option.driver).removeprefix("driver ") if option.driver else "not known"
        cells = [str(number), size + ("" if option.fits else ", too big"), *option.coverage.values(), driver, *seconds]
        rows.append([*cells, "; ".join(_given_up(option)) or "nothing"])
    return Table(["Option", "Size", *advice.gpus, "Driver", *(["Compiler time"] * has_times), "Gives up"], rows)


def _waste(binary: Binary) -> Iterator[Block]:
    if duplicates := duplicates_in(binary):
        wasted = format_bytes(sum(found.bytes for found in duplicates))
        yield Paragraph(
            f"Copies of {counted(len(duplicates), 'kernel')} in several source files waste about {wasted}. "
            "Launch each from one file. No option counts on that."
        )
        names = told_apart((found.kernel for found in duplicates[:_MOST_ROWS]), _NAME_WIDTH)
        rows = [[code(names[d.kernel]), f"{d.copies:,}", format_bytes(d.bytes)] for d in duplicates[:_MOST_ROWS]]
        yield Table(["Kernel", "Copies", "Wasted"], capped(rows, _MOST_ROWS, len(duplicates)))
    if families := families_in(binary):
        rows = [[code(f.name), f"{f.instances:,}", format_bytes(f.bytes)] for f in families[:_MOST_ROWS]]
        yield Table(["Largest templates", "Instances", "Code"], capped(rows, _MOST_ROWS, len(families)))
