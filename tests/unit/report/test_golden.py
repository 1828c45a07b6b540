"""Whole reports against their saved text. After a change that is meant, run with --update-golden and read the diff."""

import shutil
import subprocess
from pathlib import Path

import pytest
from projects import RELEASE, in_process

from buildmatrix.execute.commits.ancestry import describe
from buildmatrix.execute.git import resolve
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.search.culprits import Culprit, Step
from buildmatrix.judge.search.regressions import moves_in
from buildmatrix.results.folder import RunFolder

GOLDEN = Path(__file__).with_name("golden")
SUFFIXES = {"markdown": "md", "terminal": "txt", "json": "json"}
COMMANDS = {
    "run": "report run",
    "gate": "report gate",
    "shard-1": "report shard-1",
    "two-runs": "compare run run",
    "inspection": "inspect inputs/kernel.o --kernels --gpus T4,A100,B200 --keep 8.0",
    "pytest-benchmark": "compare inputs/old.json inputs/new.json",
    "junit": "compare inputs/old.xml inputs/new.xml",
    "torchbench": "compare inputs/olds inputs/news",
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A copy, since `report` writes into the folder that it reads."""
    return shutil.copytree(RELEASE, tmp_path_factory.mktemp("golden") / "stored")


@pytest.fixture(params=SUFFIXES)
def check(request, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")

    def compare_with_golden(name, *arguments, cwd):
        golden = GOLDEN / f"{name}.{SUFFIXES[request.param]}"
        result = in_process(*arguments, "--format", request.param, cwd=cwd)
        assert result.out, result.err
        if request.config.getoption("--update-golden"):
            golden.write_text(result.out, encoding="utf-8")
        assert result.out == golden.read_text(encoding="utf-8")

    return compare_with_golden


@pytest.mark.parametrize("name", COMMANDS)
def test_report(check, stored, name):
    check(name, *COMMANDS[name].split(), cwd=stored)


def replay_search(measurer, metrics, result):
    """Stands in for the search, with the steps that the release measured and the commit that it found."""
    runs = {folder.name: RunFolder(folder).read() for folder in sorted((RELEASE / "bisection/steps").iterdir())}
    for name, run in runs.items():
        points = {entry.key: resolve(Path.cwd(), entry.key.split("--")[0]) for entry in run.manifest.entries}
        result.steps.append(Step(f"steps/{name}", compare(run), points))
    proof, ends = result.steps[:2]
    moved, shown = ([one.delta for one in moves_in(step.comparison, metrics).values()] for step in (ends, proof))
    result.note_ends(ends, moved)
    parent, culprit = (describe(Path.cwd(), commit) for commit in proof.folder.split("_")[1:])
    result.culprits = [Culprit(shown, proof, proof.comparison.pairs, parent, [culprit])]


def test_bisection(check, tmp_path, monkeypatch):
    history = (RELEASE / "inputs/history.fast-export").read_bytes()
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", tmp_path / "demo"], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], input=history, cwd=tmp_path / "demo", check=True)
    subprocess.run(["git", "reset", "--quiet", "--hard"], cwd=tmp_path / "demo", check=True)
    monkeypatch.setattr("buildmatrix.execute.bisect.search.search_commits", replay_search)
    check("bisection", "bisect", "--good", "main~3", "--bad", "main", "--backend", "local", cwd=tmp_path / "demo")
