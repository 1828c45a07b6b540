"""Brings the records of earlier releases up to date as they load, so that nothing above knows of them."""

from buildmatrix.results.records import Build, Manifest, Process
from buildmatrix.worker.protocol import SkipKind

_SKIPS_BY_THEIR_WORDS: dict[str, SkipKind] = {
    "expected to fail": "expected failure",
    "the machine's fault": "refused by CUDA",
}


def migrate(manifest: Manifest, builds: dict[str, list[Build]], processes: list[Process]) -> None:
    """Fill in what an earlier release did not store, from what it did."""
    for entry in (entry for entry in manifest.entries if entry.axes and not entry.settings):
        entry.settings = entry.axes | {"archs": " ".join(sorted(entry.targets))}
    for base, head in manifest.pairs:
        if base in builds and head in builds:
            _name_a_shared_build(builds[base][0], builds[head][0])
    if not any(process.collected for process in processes):
        _list_the_tests(processes)
    for cell in (cell for process in processes for cell in process.cells.values() if cell.status == "skipped"):
        kinds = (kind for words, kind in _SKIPS_BY_THEIR_WORDS.items() if (cell.reason or "").startswith(words))
        cell.skip = cell.skip or next(kinds, None)


def _name_a_shared_build(base: Build, head: Build) -> None:
    """Give one id to two records of one build, which a time that is the same to the last digit shows."""
    has_ids = base.build_id or head.build_id
    if not has_ids and head.reused and base.cpu is not None and (base.wall, base.cpu) == (head.wall, head.cpu):
        base.build_id = head.build_id = f"as {base.variant}"


def _list_the_tests(processes: list[Process]) -> None:
    """Take each variant's first process as the list of its tests, unless the record of an earlier block is lost."""
    blocks = {process.block for process in processes}
    for process in {process.variant: process for process in reversed(processes)}.values():
        if blocks.issuperset(range(1, process.block)):
            process.collected = list(process.cells)
