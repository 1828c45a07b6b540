"""Build specs and compiler commands made up in memory."""

import shlex
from pathlib import Path

from buildmatrix.execute.job import Job
from buildmatrix.execute.source import Snapshot
from buildmatrix.matrix.archs import gencode_flags, parse_archs
from buildmatrix.matrix.recipe import Environment, FlagSet
from buildmatrix.matrix.variant import Compiler, Variant
from buildmatrix.results.records import Command
from buildmatrix.worker.compiler_command import read, sources, tool_of
from buildmatrix.worker.spec import BuildSpec


def spec(**fields):
    defaults = {
        "system": "command", "command": "true", "args": [], "artifacts": [], "load": None, "env": {}, "jobs": 1,
        "timeout": None, "managed": False, "compiler": "gcc", "compiler_version": "", "stdlib": "libstdc++",
        "uses_cuda": False, "cuda": None, "torch": None, "gencode": [], "stand_in_targets": [], "torch_archs": "",
        "cmake_archs": "", "nvcc_flags": [], "cxx_flags": [], "link_flags": [],
    }  # fmt: skip
    return BuildSpec(**defaults | fields)


def job(source=Path("no-source"), targets="", environment=None, **fields):
    """Return a job of the folder `source`, which asks for the list `targets`."""
    asked = parse_archs(targets) if targets else ()
    variant = Variant("v", {}, None, None, Compiler("gcc"), "libstdc++", asked, FlagSet())
    made = spec(**{"gencode": gencode_flags(asked), "gpus": {str(t.number): t.number for t in asked}} | fields)
    return Job(variant, made, Environment(**environment or {}), Snapshot.of_copy(source, "digest"))


def command(line, exit_code=0):
    program, *words = shlex.split(line)
    role = "nvcc" if program == "nvcc" else "host"
    files = sources(read(words, tool_of(role)))
    return Command(
        role=role, program=program, arguments=words, sources=files, seconds=1, peak_memory=1, exit_code=exit_code
    )
