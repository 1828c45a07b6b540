"""Whole reports against their saved text. After a change that is meant, run with --update-golden and read the diff."""

import shutil
from pathlib import Path

import pytest
from projects import RELEASE, in_process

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
