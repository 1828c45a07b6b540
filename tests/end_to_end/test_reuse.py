"""A local build is watched, so that a change to anything that it read makes it run again."""

import os
import socket
import subprocess

import pytest
from projects import HOST_COMMAND, WORK, in_process

SYSTEM = '[environment]\ntools = "system"\n'


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def outside(tmp_path, monkeypatch):
    """A folder outside the source, whose `early` and `late` are on PATH in that order."""
    folder = tmp_path / "outside"
    for name in ("late", "early"):
        (folder / name).mkdir(parents=True)
        monkeypatch.setenv("PATH", str(folder / name), prepend=os.pathsep)
    return folder


@pytest.fixture
def run(project, tmp_path):
    def once(out=None):
        out = out or tmp_path / f"out-{len(list(tmp_path.glob('out-*')))}"
        return in_process("run", "--backend", "local", "--out", out, "--format", "json", cwd=project.path)

    return once


def is_reused(result):
    assert result.code == 0, result.err
    return "Building" not in result.err


def test_each_thing_that_a_build_reads_is_an_input(project, outside, run, monkeypatch):
    compiler = subprocess.check_output(["g++", "-print-prog-name=cc1plus"], text=True).strip()
    script(outside / "parts/cc1plus", f'exec {compiler} "$@"')
    script(outside / "late/g++", f'exec /usr/bin/g++ -B{outside}/parts "$@"')
    script(outside / "late/generate", f"cat {outside}/data/*.txt")
    script(outside / "data/a.txt", "")
    (outside / "late/a.h").touch()
    (outside / "late/module.py").touch()
    monkeypatch.setenv("PYTHONPATH", f"{outside}/early:{outside}/late")
    command = f"generate > made && python3 -c 'import module' && {HOST_COMMAND} -I{outside}/early -I{outside}/late"
    project.host(SYSTEM, command=command).write({"work.cpp": "#include <a.h>\n" + WORK})
    assert [is_reused(run()), is_reused(run())] == [False, True]

    changes = {
        "parts/cc1plus": f'exec {compiler} -O0 "$@"',
        "late/g++": f'exec /usr/bin/g++ -g -B{outside}/parts "$@"',
        "data/b.txt": "",
        "early/generate": "",
        "early/module.py": "",
    }
    for name, body in changes.items():
        script(outside / name, body)
        assert f"since {outside}" in run().err, name
    (outside / "early/a.h").touch()
    assert f"since {outside}/early/a.h has changed" in run().err
    assert is_reused(run())
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert not is_reused(run())


def test_a_resumed_run_follows_a_header_that_appears_and_a_compiler_that_changes(project, outside, run):
    project.host(SYSTEM, command=f"{HOST_COMMAND} -include {outside}/a.h")
    script(outside / "late/g++", 'exec /usr/bin/g++ "$@"')
    assert run(project.out).code == 3
    (outside / "a.h").write_text("#ifdef BIG\nchar table[99999] = {1};\n#endif\n")
    small = run(project.out).variants["default"]["size"]
    script(outside / "late/g++", 'exec /usr/bin/g++ -DBIG "$@"')
    assert run(project.out).variants["default"]["size"] > small + 90000


@pytest.mark.parametrize(
    ("step", "why"),
    [
        ("env -i /bin/true", "cleared the environment"),
        ("echo 'int main() {}' | $CC -static -x c - -o tool && ./tool", "static program"),
        ("bash -c ': < /dev/tcp/127.0.0.1/PORT'", "used the network"),
        ("cat DATA && echo more >> DATA", "changed while it ran"),
    ],
)
def test_a_build_that_gets_out_of_sight_is_not_reused(project, tmp_path, run, step, why):
    (tmp_path / "data").touch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        step = step.replace("PORT", str(server.getsockname()[1])).replace("DATA", str(tmp_path / "data"))
        project.host(SYSTEM, command=f"{step} && {HOST_COMMAND}")
        assert why in run().err
        assert not is_reused(run())


@pytest.mark.parametrize(
    ("recipe", "files"),
    [
        ('build = "make"', {"Makefile": "libwork.so: $(wildcard *.cpp)\n\t$(CXX) -shared -fPIC $^ -o $@\n"}),
        (
            'build = "cmake"',
            {"CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(x CXX)\nadd_library(w SHARED work.cpp)"},
        ),
        (f"""command = "echo 'int main() {{}}' | $CC -fsanitize=address -x c - -o t && ./t && {HOST_COMMAND}" """, {}),
    ],
    ids=["make", "cmake", "sanitizer"],
)
def test_an_unchanged_build_is_reused(project, run, recipe, files):
    tools = SYSTEM if "sanitize" in recipe else ""
    project.write({"work.cpp": WORK} | files).recipe(None, f"{recipe}\n{tools}")
    first = run()
    assert [is_reused(first), is_reused(run())] == [False, True], first.err


def test_a_cache_with_a_space_in_its_path_is_watched_too(project, run, tmp_path, monkeypatch):
    monkeypatch.setenv("BUILDMATRIX_CACHE", str(tmp_path / "a cache"))
    project.host(SYSTEM)
    assert [is_reused(run()), is_reused(run())] == [False, True]


def test_a_gate_builds_one_commit_once_and_never_builds_a_cached_base_again(project):
    project.host(SYSTEM).commit()
    same = project("gate", "--base", "main")
    assert (same.err.count("Building"), same.delta("build_time")["verdict"]) == (1, "same")
    changed = project.write({"work.cpp": WORK + "int more;"})("gate", "--base", "main")
    assert (changed.err.count("Building"), changed.delta("build_time")["verdict"]) == (1, "same")
