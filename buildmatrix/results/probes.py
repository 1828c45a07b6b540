"""What `probe` found out about a variant. It is printed, and never stored."""

from dataclasses import dataclass, field
from pathlib import Path

from buildmatrix.results.records import Build


@dataclass
class ProbedVariant:
    """One variant's build with compilers that return at once, and its suite's collection."""

    id: str
    build: Build  # its status and reason are the variant's; its sizes and times mean nothing
    targets: list[str] = field(default_factory=list)  # those that a real build would hold
    checks: str | None = None  # what was really checked of its sources, in words
    unchecked: list[str] = field(default_factory=list)  # what the probe says nothing about, each as a phrase
    suite: str | None = None  # what came of collecting it, in words
    log: Path | None = None
