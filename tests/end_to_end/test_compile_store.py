"""Compiles are reused when all that they read is unchanged, and never otherwise."""

import os
import random
import re
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile
from projects import KERNEL, in_process

SYSTEM = '[environment]\ntools = "system"\n'
ANY_COST = '[gate]\nbuild_time = "900%"\nsize = "900%"\n'
TARGETS = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"
MAKEFILE = f"""
include flags.mk
FLAGS += -Iearly -Ilate -I$(OUTSIDE)
libwork.so: kernel.o one.o two.o
\tnvcc {TARGETS} -shared $^ -o $@
kernel.o: kernel.cu made.h
\tnvcc {TARGETS} -Xcompiler=-fPIC $(FLAGS) -c $< -o $@
%.o: %.cpp made.h
\tg++ -fPIC $(FLAGS) -c $< -o $@
made.h: value.txt
\techo "#define MADE $$(cat $<)" > $@
"""
CUDA_SOURCE = """
#if __CUDA_ARCH__ == 800
#include "for_sm_80.h"
#elif __CUDA_ARCH__ == 900
#include "for_sm_90.h"
#else
#define FOR_TARGET 0
#endif
#include "made.h"
#include <outside.h>
__global__ void fill(int* x) { x[0] = FOR_TARGET; x[1] = MADE; x[2] = OUTSIDE; x[3] = FLAG; x[4] = OWN; }
"""
SECOND_SOURCE = """
#include <shadowed.h>
#include "made.h"
#if __has_include("optional.h")
#include "optional.h"
#else
#define OPTIONAL 0
#endif
int two[] = {SHADOWED, OPTIONAL, MADE, COMPILER};
"""


def code_of(library):
    """The host and device code of a library. Its symbol table has a name that nvcc makes up anew each time."""
    with library.open("rb") as file:
        section = ELFFile(file).get_section_by_name
        return [section(name).data() for name in (".text", ".rodata", ".data", ".nv_fatbin")]


def test_after_each_random_edit_the_reused_build_equals_a_cold_one(project, nvcc, tmp_path, monkeypatch):
    outside, cache = tmp_path / "outside", tmp_path / "cache"
    outside.mkdir()
    monkeypatch.setenv("PATH", os.pathsep.join([str(outside), str(nvcc.bin), os.environ["PATH"]]))
    monkeypatch.setenv("BUILDMATRIX_CACHE", str(cache))

    def compiler(value):
        (outside / "g++").write_text(f'#!/bin/sh\nexec /usr/bin/g++ -DCOMPILER={value} "$@"\n')
        (outside / "g++").chmod(0o755)

    def comes_or_goes(name, text):
        if (project.path / name).exists():
            (project.path / name).unlink()
        else:
            project.write({name: text})

    edits = {
        "a CUDA source": lambda value: project.write({"kernel.cu": CUDA_SOURCE.replace("OWN", str(value))}),
        "a C++ source": lambda value: project.write(
            {"one.cpp": f"#include <outside.h>\nint one[] = {{{value}, FLAG}};"}
        ),
        "sm_80's header": lambda value: project.write({"for_sm_80.h": f"#define FOR_TARGET {value}\n"}),
        "sm_90's header": lambda value: project.write({"for_sm_90.h": f"#define FOR_TARGET {value}\n"}),
        "a generated header": lambda value: project.write({"value.txt": str(value)}),
        "an outside header": lambda value: (outside / "outside.h").write_text(f"#define OUTSIDE {value}\n"),
        "a shadowing header": lambda value: comes_or_goes("early/shadowed.h", f"#define SHADOWED {value}\n"),
        "an optional header": lambda value: comes_or_goes("optional.h", f"#define OPTIONAL {value}\n"),
        "a flag": lambda value: project.write({"flags.mk": f"FLAGS = -DFLAG={value}\n"}),
        "the compiler": compiler,
    }
    command = ["make", "-j2", f"OUTSIDE={outside}"]
    project.write({"Makefile": MAKEFILE, "two.cpp": SECOND_SOURCE, "late/shadowed.h": "#define SHADOWED 0\n"})
    project.recipe(" ".join(command), f'{SYSTEM}[matrix.archs]\nboth = "8.0;9.0"')
    for edit in edits.values():
        edit(10)

    generator = random.Random(14)
    reused, last = 0, None
    for number, kind in enumerate(["nothing", *generator.sample([*edits] * 2, 2 * len(edits))]):
        if kind in edits:
            edits[kind](11 + number)
        project.write({"number.txt": str(number)}).commit()
        shutil.rmtree(cache / "buildmatrix-1/builds", ignore_errors=True)
        options = ["--backend", "local", "--out", tmp_path / f"out-{number}", "--format", "json"]
        result = in_process("gate", "--base", "HEAD", *options, cwd=project.path)
        assert result.code == 0, result.err
        reused += sum(map(int, re.findall(r"with (\d) of 3 compiles reused", result.err)))
        (ours,) = cache.glob("*/builds/*/out/artifacts/libwork.so")

        cold = shutil.copytree(project.path, tmp_path / f"cold-{number}")
        subprocess.run(command, cwd=cold, check=True, capture_output=True)
        assert code_of(ours) == code_of(cold / "libwork.so"), f"after edit {number}, of {kind}"
        assert code_of(ours) != last, f"the edit of {kind} does not show in the code, and so tests nothing"
        last = code_of(ours)
    assert reused >= 2 * len(edits)


def three_files(project, rest=""):
    files = {f"{name}.cpp": f"int {name}() {{ return 1; }}\n" for name in ("one", "two")}
    cmake = "cmake_minimum_required(VERSION 3.24)\nproject(x CXX CUDA)\nadd_library(w SHARED one.cpp two.cpp kernel.cu)"
    project.write(files | {"kernel.cu": KERNEL, "CMakeLists.txt": cmake, "README.md": "# Work\n"})
    return project.recipe(None, f'build = "cmake"\n{ANY_COST}{rest}')


def test_a_gate_runs_only_the_compiles_that_changed_and_a_run_runs_all(project, backend):
    three_files(project, '[matrix.archs]\nold = "8.0"\nnew = "9.0"').commit()
    filled = project("gate", "--base", "main", backend=backend)
    assert "with 2 of 3 compiles reused" in filled.err, "the second variant shares the first one's C++"

    result = project.write({"two.cpp": "int two() { return 2; }\n"})("gate", "--base", "main", backend=backend)
    assert (result.code, result.json["verdict"]) == (0, "pass"), result.findings
    assert result.variants["old"]["compiles"] == {"ran": 1, "reused": 2}
    assert result.variants["new"]["compiles"] == {"ran": 0, "reused": 3}
    assert "carried over" in (project.out / "report.md").read_text()

    cold = project("run", "--only", "old", backend=backend)
    assert cold.variants["old"]["compiles"] == {"ran": 3, "reused": 0}


def test_an_output_goes_where_a_link_leads_in_this_build(project):
    steps = "mkdir -p a b && ln -s $(cat which.txt) out && $CXX -fPIC -c work.cpp -o out/work.o"
    command = f"{steps} && $CXX -shared $(cat which.txt)/work.o -o libwork.so"
    project.host(SYSTEM, command).write({"which.txt": "a"}).commit()
    result = project.write({"which.txt": "b"})("gate", "--base", "main")
    assert (result.variants["default"]["status"], result.variants["default"]["compiles"]["reused"]) == ("ok", 1)


def test_a_damaged_store_is_only_slower(project, tmp_path, monkeypatch):
    monkeypatch.setenv("BUILDMATRIX_CACHE", str(tmp_path / "cache"))
    project.host(SYSTEM).commit()
    size = project("gate", "--base", "main").variants["default"]["size"]
    (entry,) = (tmp_path / "cache").glob(f"*/compiles/{'?' * 64}/*")
    for damage in (lambda content: content[:-1] + b"?", lambda content: content[:99], lambda _: b"[]\n[]\n"):
        entry.write_bytes(damage(entry.read_bytes()))
        project.write({"unique.txt": os.urandom(8).hex()}).commit()
        result = project("gate", "--base", "main")
        assert ("compiles reused" in result.err, result.variants["default"]["size"]) == (False, size)


@pytest.mark.parametrize("command", ["ninja", "shell"])
def test_a_long_build_says_how_far_it_is(project, monkeypatch, command):
    monkeypatch.setattr("buildmatrix.execute.progress._FIRST_HEARTBEAT_SECONDS", 3)
    steps = "$CXX -fPIC -c a.cpp && sleep 4 && $CXX -shared -fPIC a.o b.cpp -o libwork.so"
    ninja = (
        "rule first\n  command = $$CXX -fPIC -c a.cpp\nrule second\n  command = sleep 4 && $$CXX -fPIC -c b.cpp\n"
        "rule link\n  command = $$CXX -shared a.o b.o -o libwork.so\n"
        "build a.o: first\nbuild b.o: second a.o\nbuild libwork.so: link b.o\n"
    )
    project.write({"a.cpp": "int a;", "b.cpp": "int b;", "build.ninja": ninja})
    project.recipe("ninja" if command == "ninja" else steps)
    result = in_process("run", "--backend", "local", "--out", project.out, cwd=project.path)
    (line,) = [line for line in result.err.splitlines() if "so far" in line and "Building" in line]
    assert ("1 of about 3 files" if command == "ninja" else "1 of at most 2 files") in line
    assert "left" not in line
