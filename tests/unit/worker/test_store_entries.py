"""What the store keeps of a command, and when it gives that back. The watcher's notes are made up."""

import os
import time

import pytest

from buildmatrix.worker.building.compile_store.command import StoredCommand
from buildmatrix.worker.building.compile_store.keeping import keep
from buildmatrix.worker.building.watching import PathEvent, ReadSet
from buildmatrix.worker.compiler_command import Tool, read

FIRST, SECOND = "0123456789abcdef", "fedcba9876543210"
COST = {"seconds": 1, "peak_memory": 1, "arch_seconds": {}, "timed_by": "one"}
REQUEST = {"read_from": "../store", "write_to": "../store", "reuses": True, "command_id": "", "tools": ""}


@pytest.fixture
def command_in(tmp_path, monkeypatch):
    def make(name, flags="", **files):
        source = tmp_path / name / "src"
        source.mkdir(parents=True)
        for file, text in ({"a_cpp": "int a;", "a_h": "int b;"} | files).items():
            (source / file.replace("_", ".")).write_text(text.format(source=source))
        (source.parent / "out").mkdir()
        (source.parent / "out/artifacts.json").touch()  # its time is the build's start
        monkeypatch.chdir(source)
        words = f"-c a.cpp -o a.o {flags.format(source=source)}".split()
        return StoredCommand("/usr/bin/g++", read(words, Tool.HOST), str(source.parent), REQUEST)

    return make


def run(command, *more_events):
    source = f"{command.home}/src"
    with open("a.o", "w") as output:
        output.write(f"made in {source}")
    events = [
        (PathEvent.OPENED, "a.cpp"),
        (PathEvent.ABSENT, "early.h"),
        (PathEvent.OPENED, "a.h"),
        (PathEvent.CREATED, "a.o"),
    ]
    seen = ReadSet([*((event, f"{source}/{name}") for event, name in events), *more_events])
    return keep(command, seen, time.time_ns() + 10**9, ["", ""], COST)


def test_another_build_gets_the_object_with_its_own_folder_in_it(command_in):
    run(command_in(FIRST))
    second = command_in(SECOND)
    assert second.restore(second.find())
    with open("a.o") as output:
        assert output.read() == f"made in {os.getcwd()}"


@pytest.mark.parametrize("change", [{"a_cpp": "int c;"}, {"a_h": "int c;"}, {"early_h": ""}, {"flags": "-O2"}])
def test_nothing_is_found_once_a_source_a_header_an_absent_file_or_a_flag_differs(command_in, change):
    assert run(command_in(FIRST))
    assert command_in(SECOND, **change).find() is None


@pytest.mark.parametrize(
    "case", [{"flags": "-flto"}, {"flags": "-gz"}, {"flags": "-DDATA={source}"}, {"a_h": 'auto data = "{source}";'}]
)
def test_a_command_that_may_hide_its_folder_is_not_kept(command_in, case):
    assert run(command_in(FIRST, **case)) is None


def test_a_command_that_got_out_of_sight_is_not_kept(command_in):
    assert run(command_in(FIRST), (PathEvent.ESCAPED, "it ran a static program")) is None
