"""Joins the kernels that changed to the benchmarks that run them, as the survey saw it."""

import re
from collections import defaultdict

from buildmatrix.binary.coverage import cover_of
from buildmatrix.binary.names import demangle
from buildmatrix.judge.hazards.lost_kernels import kernels_in
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.variants.cells import CellIndex
from buildmatrix.judge.variants.conditions import machine_of
from buildmatrix.results.folder import Run

# A profiler's demangler and ours differ in spaces, and the names in our records lack a list of architectures.
_SPELLING = re.compile(r"^void |\s|(?<=_\d{6})_[A-Za-z0-9_]+(?=::)")
_ARGUMENTS = re.compile(r"[<(].*")


class KernelUse:
    """Which of a pair's changed kernels each benchmark runs. Only the code that the GPU loaded counts."""

    def __init__(self, run: Run, index: CellIndex, pair: Pair) -> None:
        key, build = pair.head.entry.key, pair.head.good_build
        machine = machine_of(run, key)
        self._changed: list[str] = []
        self._run_by: dict[str, set[str]] = {}
        self._is_complete = False  # the kernels of every benchmark that may use the GPU are known
        if not (build and machine and machine.gpu and pair.kernels and key in run.surveys):
            return
        loaded = cover_of(build.binary, machine.gpu.capability).used_targets
        self._changed = list(dict.fromkeys(c.name for c in pair.kernels if c.head and c.target in loaded))
        symbols = _Symbols(kernels_in(build.binary))
        for test, surveyed in run.surveys[key].tests.items():
            if surveyed.kernels is not None:
                self._run_by[test] = {symbol for seen in surveyed.kernels for symbol in symbols.meant_by(seen)}
        on_gpu = [test for test in index.tests(key) if any(cell.uses_gpu for cell in index.cells(key, test))]
        self._is_complete = all(test in self._run_by or index.is_reference(key, test) for test in on_gpu)

    def changed_in(self, test: str) -> list[str]:
        """Return the changed kernels that a benchmark is known to run."""
        return [name for name in self._changed if name in self._run_by.get(test, ())]

    def never_run(self) -> list[str]:
        """Return the changed kernels that no benchmark is known to run, or none if that cannot be said."""
        run = {name for names in self._run_by.values() for name in names}
        return [name for name in self._changed if name not in run] if self._is_complete else []


class _Symbols:
    """A build's kernels, to be found by the names that a profiler gives."""

    def __init__(self, symbols: set[str]) -> None:
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_function: dict[str, list[str]] = defaultdict(list)
        for symbol in symbols:
            self._by_name[_plain(symbol)].append(symbol)
            self._by_function[_function(symbol)].append(symbol)

    def meant_by(self, seen: str) -> list[str]:
        """Return the kernel of this name or, if it is spelled as none is, every instance of its function."""
        return self._by_name.get(_plain(seen)) or self._by_function.get(_function(seen), [])


def _plain(name: str) -> str:
    return _SPELLING.sub("", demangle(name).replace("(anonymous namespace)::", ""))


def _function(name: str) -> str:
    return _ARGUMENTS.sub("", _plain(name))
