"""Says where the targets that a change adds or drops come from. This only explains: the commands have decided."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path

from buildmatrix.decoding import read_text
from buildmatrix.execute.job import Job
from buildmatrix.execute.own_settings.requests import Requests
from buildmatrix.execute.source import differing_files
from buildmatrix.matrix.archs import target_named


def origins_of_targets(base: Job, head: Job, before: Requests, after: Requests) -> list[str]:
    """Return the packages and changed lines that name the targets; failing that, the changed files that were read."""
    targets = set(before.targets) ^ set(after.targets)
    if not targets:
        return []
    packages = [side.build.packages_by_target.get(target) for side in (after, before) for target in sorted(targets)]
    found = [f"find_package({package})" for package in dict.fromkeys(filter(None, packages))]
    opened = {name for side in (before, after) if side.footprint for name in side.footprint.opened}
    files = [name for name in differing_files(base.source, head.source) if name in opened]
    spellings = {text for target in map(target_named, targets) for text in (target.code, re.escape(target.dotted))}
    mention = re.compile(rf"(?<![\d.])(?:{'|'.join(spellings)})(?![\d.])")
    for name in files:
        twins = [job.source.files.get(name) for job in (base, head)]
        sides = [read_text(Path(file.path)) if file and file.kind != "link" else "" for file in twins]
        if line := next((number for number, text in changed_lines(*sides) if mention.search(text)), None):
            found.append(f"{name}:{line}")
    return found or files


def changed_lines(old: str, new: str) -> Iterator[tuple[int, str]]:
    """Yield each line that only one of two texts has, with its place in the new one."""
    before, after = old.splitlines(), new.splitlines()
    for kind, old_start, old_end, start, end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if kind != "equal":
            yield from enumerate(after[start:end], start=start + 1)
            yield from ((start + 1, text) for text in before[old_start:old_end])
