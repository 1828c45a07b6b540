"""Turns what was seen of a recorded build into its record."""

import glob
import os
from collections import Counter
from pathlib import Path

from buildmatrix.binary.files import read_artifact
from buildmatrix.errors import InputError
from buildmatrix.execute.recording.commands import Call
from buildmatrix.execute.recording.identities import Wording
from buildmatrix.results.records import Build, Outside
from buildmatrix.units import format_bytes, format_seconds
from buildmatrix.worker.building.process_tree import Surroundings, most_at_once

_SAME_COMPILE = 1.1  # two samplers read one compile's memory within this factor
_WHY_UNMEASURED = {
    "cache": "served by a compiler cache, or sent to its server",
    "unseen": "run out of sight",
    "unfinished": "not finished",
}


def add_commands(build: Build, calls: list[Call]) -> None:
    """Fill in what is known while a build still runs."""
    build.commands = [call.command for call in calls]
    build.most_at_once = most_at_once((call.started, call.ended) for call in calls if call.ended)
    build.peak_memory = max((command.peak_memory for command in build.commands), default=0) or None


def how_far_it_got(build: Build) -> str:
    """Return what a build that did not succeed has finished, where it stopped, and what took the most memory."""
    done = [command for command in build.commands if command.unmeasured != "unfinished" and not command.exit_code]
    text = f"It had finished {len(done):,} of its compiler commands in {format_seconds(build.spent or 0)}."
    for what, stopped in (
        ("Failed", [command for command in build.commands if command.exit_code]),
        ("Not finished", [command for command in build.commands if command.unmeasured == "unfinished"]),
    ):
        named = [f"{command.name} ({format_bytes(command.peak_memory)})" for command in stopped[-4:]]
        text += f" {what}: {', '.join(named)}." if named else ""
    if build.peak_memory:
        largest = max(build.commands, key=lambda command: command.peak_memory)
        text += f" The most memory went to {largest.name}: {format_bytes(largest.peak_memory)}."
    return text


def add_artifacts(build: Build, patterns: list[str], wording: Wording, started_ns: int) -> list[str]:
    """Read the files that the patterns match, and return the names of those that are older than the build."""
    matches = (match for each in patterns for match in glob.glob(os.path.expanduser(each), recursive=True))
    # A library's links lead to one file.
    paths = sorted({Path(match).resolve() for match in matches if os.path.isfile(match)})
    old = [path for path in paths if path.stat().st_ctime_ns < started_ns]
    rebuilt = {path.name.partition("-")[0] for path in paths if path.suffix == ".whl" and path not in old}
    paths = [
        path for path in paths if not (path in old and path.suffix == ".whl" and path.name.partition("-")[0] in rebuilt)
    ]
    if not paths:
        raise InputError(f"No file matches {', '.join(patterns)}. Give --artifacts from the working folder, in quotes.")
    build.artifacts = [read_artifact(path, wording.path(str(path))) for path in paths]
    return [wording.path(str(path)) for path in paths if path in old]


def add_times(build: Build, calls: list[Call], cpu: float, around: Surroundings, old_files: list[str]) -> None:
    """Fill in the build's time and memory, unless some of its compiles were not measured. A note then says which."""
    made = {name for call in calls for name in (call.output, *call.made_objects)}
    inherited = {name for call in calls if len(call.command.sources) < 2 for name in call.objects if name not in made}
    counts = Counter(command.unmeasured for command in build.commands if command.unmeasured)
    gaps = [
        f"{count:,} of {len(calls):,} compiler commands were {_WHY_UNMEASURED[why]}" for why, count in counts.items()
    ]
    gaps += (
        [f"it linked objects that it was not seen to compile, such as {Path(min(inherited)).name}"] if inherited else []
    )
    gaps += [f"{old_files[0]} is left from an earlier build"] if old_files else []
    if not any(command.sources for command in build.commands):
        gaps.append("no compile was seen: all was up to date, or it ran in a container or with cleared variables")
    if gaps:
        build.notes.append(f"Build time and memory are not measured: {'; '.join(gaps)}.")
        build.peak_memory = None
        return
    compiling = sum(command.seconds for command in build.commands)
    unknown = around.compiler_memory if around.compiler_memory > _SAME_COMPILE * (build.peak_memory or 0) else 0
    build.outside = Outside(
        cpu=max(cpu - compiling, 0), idle=around.idle, memory=around.memory, compiler_memory=unknown
    )
    build.cpu = compiling + build.outside.cpu
    build.seconds = build.cpu + around.idle
    build.peak_memory = unknown or build.peak_memory
