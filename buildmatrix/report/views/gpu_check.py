"""What `check-gpu` prints, and the one file that a user can send back."""

from pathlib import Path

from buildmatrix import __version__
from buildmatrix.atomic import write_atomically
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.gpu_check import gpu_checks
from buildmatrix.report.render.document import Block, Paragraph, Table, code
from buildmatrix.report.render.json_text import json_lines
from buildmatrix.report.views.as_json import Json, comparison_json

_RESULTS = {True: "pass", False: "FAIL", None: "not checked"}


class GpuCheckView:
    """The checks of a run that is in this folder."""

    def __init__(self, comparison: Comparison, folder: Path) -> None:
        self._comparison = comparison
        self._checks = gpu_checks(comparison)
        self._file = folder / "check-gpu.json"
        self.has_passed = not any(check.passed is False for check in self._checks)

    def document(self) -> list[Block]:
        """Return the table of checks."""
        rows = [[check.name, _RESULTS[check.passed], check.found] for check in self._checks]
        where = Paragraph(f"To report this result, send {code(self._file)}.")
        return [Table(["Check", "Result", "Measured"], rows), where]

    def json(self) -> Json:
        """Return the checks as JSON data."""
        return {
            "schema": 1,
            "verdict": "pass" if self.has_passed else "fail",
            "checks": [check._asdict() for check in self._checks if check.passed is not None],
            "not_checked": [{"name": c.name, "reason": c.found} for c in self._checks if c.passed is None],
            "file": str(self._file),
        }

    def write(self) -> None:
        """Write the checks, with the machine, the tools and every figure of the run."""
        whole = self.json() | {
            "file": self._file.name,
            "version": __version__,
            "run": comparison_json(self._comparison),
        }
        write_atomically(self._file, json_lines(whole))
