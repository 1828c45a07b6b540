"""Drives a suite that is a shell command, and turns the file that it writes into cells."""

import base64
import tempfile
from dataclasses import replace
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute.timing.processes.driver import VariantDriver, timed_out, with_last_line
from buildmatrix.judge.variants.cells import WHOLE_SUITE
from buildmatrix.results.formats.files import read_sheet
from buildmatrix.results.records import Cell
from buildmatrix.worker import protocol
from buildmatrix.worker.processes import describe_exit
from buildmatrix.worker.timing.command import MOST_RESULT_BYTES, RESULTS_VARIABLE


class CommandDriver(VariantDriver):
    """A driver whose process runs from start to end in one go. All of it happens where another's collects its tests."""

    def _start_process(self) -> None:
        return

    def await_collection(self) -> None:
        """Run the command, and fill `tests` and `cells` from its results. If it has none, that is the suite's cell."""
        ended = self.channel.call(protocol.RunCommand(self._settings.command or "", self._settings.timeout))
        self.log += ended.log
        self.cells = self._cells_of(ended)
        self.tests = [name for name in self.cells if name != WHOLE_SUITE]

    def begin(self, test: str, following: str | None) -> bool:
        """Return False, since every test is already over."""
        return False

    def _cells_of(self, ended: protocol.CommandEnded) -> dict[str, Cell]:
        if ended.exit_code is None:
            return {WHOLE_SUITE: timed_out(self._settings.timeout)}
        if ended.exit_code:
            return _failed(with_last_line(f"bench.command ended with {describe_exit(ended.exit_code)}", ended.log))
        if ended.results is None:
            return _failed(f"bench.command wrote no file at ${RESULTS_VARIABLE}")
        content = base64.b64decode(ended.results)
        if len(content) > MOST_RESULT_BYTES:
            return _failed(f"${RESULTS_VARIABLE} is past the limit of 64 MiB; write it without raw samples")
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(content)
            try:
                cells = read_sheet(Path(file.name), takes_plain_seconds=True).cells
            except InputError as error:
                return _failed(str(error).replace(f"{file.name}:", f"${RESULTS_VARIABLE}"))
        benchmarks = {name: _as_benchmark(cell) for name, cell in cells.items() if name != WHOLE_SUITE}
        timed = {name: cell for name, cell in benchmarks.items() if cell.status != "ok" or cell.runtime is not None}
        return timed or _failed(f"${RESULTS_VARIABLE} holds no time")


def _as_benchmark(cell: Cell) -> Cell:
    """Return a result as a benchmark's cell. A rate with no time stands for the seconds that one unit takes."""
    runtime = 1 / cell.throughput if cell.runtime is None and cell.throughput else cell.runtime
    if cell.status == "ok" and runtime == 0:
        return Cell("error", "its time is 0, which no ratio can be taken of", is_benchmark=True)
    return replace(cell, runtime=runtime, throughput=None, duration=0, samples=1, is_benchmark=True)


def _failed(reason: str) -> dict[str, Cell]:
    return {WHOLE_SUITE: Cell("error", reason)}
