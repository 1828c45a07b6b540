"""Runs one compile again with the options that make its compiler say what it spends its time on."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..building.replays import Replay
from ..building.wrappers.targets import for_one_target, for_reading_sources
from ..compiler_command import compiles_device_code, read, sources, targets_of, tool_of
from ..protocol import Trace
from ..spec import Home
from .includes import read_includes
from .replaying import run_beside

_MICROSECONDS = 1e6
_PTX_FUNCTION = re.compile(r"^[. \w]*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)", re.MULTILINE)
_GCC_PHASE = re.compile(r"^ (phase [a-z. ]+?|TOTAL)\s*:\s*([\d.]+)", re.MULTILINE)
_GCC_INSTANCE = re.compile(r"^(?:Class (.*<.*)|;; Function (.*\[with .*))$", re.MULTILINE)
_SYMBOL_SIZE = re.compile(r"^\w+ (\w+) [TtWw] (\S+)$", re.MULTILINE)


def trace(replay: Replay, home: Home, scratch: Path) -> Trace:
    """Return the trace of a command that compiles one file. Device code is traced for its oldest target."""
    compiler, *words = replay["words"]
    arguments = read(words, tool_of(replay["role"]))
    if len(sources(arguments)) != 1:
        return Trace()
    is_device_code = replay["role"] == "nvcc" and compiles_device_code(arguments)
    reading = for_one_target(words, targets_of(words)) if is_device_code else for_reading_sources(arguments)
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        if run_beside(replay, [compiler, *reading, "-E", "-o", f"{folder}/text"], folder) is None:
            return Trace()
        includes = read_includes((folder / "text").read_bytes(), replay["folder"], home.source)
        found = Trace(dict(includes.headers), includes.included_by, includes.header_count, front_end_share=1)
        if is_device_code:
            return _of_device_code(replay, [compiler, *reading], folder, found, includes.words)
        if replay["role"] == "nvcc":  # it hands the file to a host compiler that it keeps to itself
            return found
        return _of_host_code(replay, [compiler, *reading], folder, found, includes.words)


def _of_device_code(replay: Replay, command: list[str], folder: Path, found: Trace, own_words: set[str]) -> Trace:
    command = [*command, "--threads=1", "-ptx", "-o", f"{folder}/code"]
    # Toolkits before 12.8 have no trace.
    seconds = run_beside(replay, [*command, f"--fdevice-time-trace={folder}/trace"], folder)
    if seconds is None and run_beside(replay, command, folder) is None:
        return found
    ptx = (folder / "code").read_text(errors="replace")
    starts = list(_PTX_FUNCTION.finditer(ptx))
    code: Counter[str] = Counter()
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        code[start[1]] += (following.start() if following else len(ptx)) - start.start()
    found = replace(found, code=dict(code), is_device_code=True, front_end_share=0.5)
    events = _events_in(folder)
    front, back = (_seconds_of(events, name) for name in ("CUDA C++ Front-End", "libNVVM"))
    if not front:
        return found
    found = replace(found, front_end_seconds=front, front_end_share=front / (front + back))
    return _with_templates(found, [e for e in events if e["name"].startswith("Instantiating Template")], own_words)


def _of_host_code(replay: Replay, command: list[str], folder: Path, found: Trace, own_words: set[str]) -> Trace:
    is_clang = "clang" in Path(command[0]).name
    dumps = [f"-fdump-lang-class={folder}/classes.dump", f"-fdump-tree-original={folder}/functions.dump"]
    is_c = any(word.endswith(".c") for word in command)
    options = (
        ["-ftime-trace", "-ftime-trace-granularity=0"] if is_clang else ["-ftime-report", *([] if is_c else dumps)]
    )
    if run_beside(replay, [*command, *options, "-c", "-o", f"{folder}/code.o"], folder) is None:
        return found
    if is_clang:
        events = _events_in(folder)
        front, whole = (_seconds_of(events, name) for name in ("Total Frontend", "Total ExecuteCompiler"))
        found = _with_templates(found, [e for e in events if e["name"].startswith("Instantiate")], own_words)
    else:
        phases = {name: float(time) for name, time in _GCC_PHASE.findall(_text_of([folder / "printed"]))}
        whole = phases.get("TOTAL", 0)
        front = whole - phases.get("phase opt and generate", 0)
        names = (_family(a or b) for a, b in _GCC_INSTANCE.findall(_text_of(folder.glob("*.dump"))))
        found = replace(found, instances=dict(Counter(name if _is_named(name, own_words) else "" for name in names)))
    run_beside(replay, ["nm", "--print-size", f"{folder}/code.o"], folder)
    code = {symbol: int(size, 16) for size, symbol in _SYMBOL_SIZE.findall(_text_of([folder / "printed"]))}
    return replace(found, code=code, front_end_seconds=front, front_end_share=front / whole if whole else 1)


def _text_of(files: Iterable[Path]) -> str:
    return "\n".join(file.read_text(errors="replace") for file in files)


def _events_in(folder: Path) -> list[dict[str, Any]]:
    """Return the spans of the Chrome trace in a folder, or none if it has no whole one."""
    try:
        return [event for event in json.loads(_text_of(folder.glob("*.json")))["traceEvents"] if "dur" in event]
    except (ValueError, KeyError):
        return []


def _seconds_of(events: list[dict[str, Any]], name: str) -> float:
    return sum(float(event["dur"]) for event in events if event["name"] == name) / _MICROSECONDS


def _with_templates(found: Trace, events: list[dict[str, Any]], own_words: set[str]) -> Trace:
    """Add each template's instances, and its time without that of the project's templates which it needed."""
    instances: Counter[str] = Counter()
    seconds: dict[str, float] = {}
    running: list[tuple[float, str]] = []  # when each ends, and whom it counts for
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        while running and running[-1][0] <= event["ts"]:
            running.pop()
        family = _family(event.get("args", {}).get("detail", ""))
        outer = running[-1][1] if running else ""
        # A library's template that one of the project's needed is that one's cost.
        counts_itself = _is_named(family, own_words) and not (outer and family.startswith("std::"))
        name = family if counts_itself else outer
        instances[name] += counts_itself or not name
        duration = event["dur"] / _MICROSECONDS
        seconds[name] = seconds.get(name, 0) + duration
        if running:
            seconds[outer] -= duration
        running.append((event["ts"] + event["dur"], name))
    return replace(found, instances=dict(instances), template_seconds=seconds)


def _family(instance: str) -> str:
    """Return a template's name, from any spelling of an instance: `int ns::f(T) [with T = int]` gives `ns::f`."""
    name = re.sub(r"\(anonymous namespace\)::|\{anonymous\}::|<unnamed>::|__(1|cxx11)::", "", instance).partition(" [")[
        0
    ]
    while (folded := re.sub(r"<[^<>]*>", "\0", name)) != name:
        name = folded
    return name.partition("(")[0].strip().rpartition(" ")[2].partition("\0")[0].lstrip("*&")


def _is_named(family: str, own_words: set[str]) -> bool:
    return family.rpartition("::")[2] in own_words
