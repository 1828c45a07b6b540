"""The untimed pass after all timing: which kernels each benchmark runs, and by how much differing answers differ.

Whole answers are held only in a temporary folder. The run folder gets a few numbers for each.
"""

import tempfile
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from buildmatrix.execute.progress import step
from buildmatrix.execute.timing.differences import Answer, difference_between
from buildmatrix.execute.timing.processes.pool import DriverPool
from buildmatrix.judge.timings.answers import answers_to_fetch, digests_of
from buildmatrix.judge.variants.cells import CellIndex
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import Survey, SurveyedTest

_ENDED = "the test did not run to its end in the untimed pass"


@dataclass
class _Pass:
    """What one process of one variant found, by test."""

    tests: dict[str, SurveyedTest] = field(default_factory=dict)
    answers: dict[str, Answer] = field(default_factory=dict)

    def forget_answers(self) -> None:
        for answer in self.answers.values():
            answer.path.unlink()


def survey(folder: RunFolder, run: Run, pool: DriverPool, variants: Collection[str]) -> None:
    """Take the surveys that these variants need and still lack, and add them to the run and its folder."""
    with tempfile.TemporaryDirectory(prefix="buildmatrix-") as scratch:
        surveyor = _Surveyor(run, pool, variants, Path(scratch))
        for key in variants:
            if key not in run.surveys and (tests := surveyor.findings(key)):
                run.surveys[key] = Survey(variant=key, tests=tests)
                folder.add_survey(run.surveys[key])


class _Surveyor:
    def __init__(self, run: Run, pool: DriverPool, variants: Collection[str], scratch: Path) -> None:
        self._run = run
        self._pool = pool
        self._scratch = scratch
        self._index = CellIndex(run.processes)
        self._entries = {entry.key: entry for entry in run.manifest.entries}
        self._to_compare = {
            (base, head): answers_to_fetch(run, self._index, base, head, self._entries[head].id)
            for base, head in run.manifest.pairs
            if base in variants and head in variants and head not in run.surveys
        }
        self._to_fetch: dict[str, set[str]] = defaultdict(set)
        for pair, tests in self._to_compare.items():
            for key in pair:
                self._to_fetch[key].update(tests)
        self._bases = {base for base, _head in self._to_compare}
        self._passes: dict[tuple[str, bool], _Pass] = {}  # by variant, and whether it is the second

    def findings(self, key: str) -> dict[str, SurveyedTest]:
        """Return what a variant's benchmarks run, and how far their answers are from those of its bases."""
        own = self._pass(key)
        for (base, head), tests in self._to_compare.items():
            for test in tests if head == key else []:
                theirs = self._pass(base)
                if test in own.answers and test in theirs.answers:
                    difference = difference_between(theirs.answers[test], own.answers[test])
                    difference.own = self._own_difference([base, head], test)
                    own.tests[test].differences[base] = difference
        for (variant, _is_second), found in self._passes.items():
            if variant == key and key not in self._bases:
                found.forget_answers()
        return own.tests

    def _own_difference(self, keys: list[str], test: str) -> float | None:
        """Return how far two processes of one build are apart, on the sides whose answer is known to vary."""
        found = []
        for key in keys:
            if self._varies(key, test):
                first, second = self._pass(key).answers[test], self._pass(key, is_second=True).answers.get(test)
                relative = difference_between(first, second).relative if second else None
                if relative is None:
                    return None
                found.append(relative)
        return max(found, default=None)

    def _varies(self, key: str, test: str) -> bool:
        return len(set(digests_of(self._run, self._index, key, test))) > 1

    def _pass(self, key: str, is_second: bool = False) -> _Pass:
        if (key, is_second) not in self._passes:
            index, wanted = self._index, self._to_fetch[key]
            if is_second:
                tests = [test for test in index.tests(key) if test in wanted and self._varies(key, test)]
            else:
                tests = [test for test in index.tests(key) if test in wanted or self._runs_kernels(key, test)]
            self._passes[key, is_second] = self._take(key, tests) if tests else _Pass()
        return self._passes[key, is_second]

    def _runs_kernels(self, key: str, test: str) -> bool:
        cells = self._index.cells(key, test)
        return any(cell.uses_gpu or cell.has_context for cell in cells) and not self._index.is_reference(key, test)

    def _take(self, key: str, tests: list[str]) -> _Pass:
        found, folder = _Pass(), Path(tempfile.mkdtemp(dir=self._scratch))
        with step(f"Noting the kernels and answers of {self._entries[key].label}"):
            driver = self._pool.switch_to([key])[key]
            driver.launch()
            driver.await_collection()
            for number, (test, following) in enumerate(zip_longest(tests, tests[1:])):
                path = folder / str(number) if test in self._to_fetch[key] else None
                surveyed = driver.survey(test, following, path)
                if surveyed is None:
                    found.tests[test] = SurveyedTest(note=_ENDED)
                    continue
                kernels = None if surveyed.note else surveyed.kernels
                found.tests[test] = SurveyedTest(
                    answer=surveyed.answer,
                    kernels=kernels,
                    note=surveyed.note,
                    device_span=surveyed.device_span,
                )
                if path:
                    found.answers[test] = Answer(surveyed.parts, path)
            driver.stop()
        return found
