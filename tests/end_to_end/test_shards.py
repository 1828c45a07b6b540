"""Machines that share nothing but run folders."""

import contextlib
import os
import shutil
import socket
import socketserver
import sys
import threading
import zipfile
from pathlib import Path

import pytest
from projects import HOST_COMMAND, KERNEL, RELEASE, SUITE, WORK, Project, buildmatrix

FLAGS = """
[matrix.flags]
plain = {}
slow = { cxx = ["-DROUNDS=6"] }
fast = { cxx = ["-DROUNDS=0"] }
"""


@pytest.fixture
def new_cache(cache, tmp_path):
    """With nothing locked, installed or built. It shares the downloads, to spare the network."""

    def make(name):
        root = tmp_path / name / cache.FOLDER
        root.mkdir(parents=True)
        (root / "downloads").symlink_to(cache.folder("downloads"))
        return {"BUILDMATRIX_CACHE": str(root.parent)}

    return make


def through_an_artifact_store(folder):
    """Which keeps no mode, link or hidden file."""
    copy = folder.with_name(f"{folder.name}-fetched")
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(".*"), copy_function=shutil.copyfile)
    shutil.rmtree(folder)
    return copy


def merge(out, *folders):
    return buildmatrix("merge", *folders, "--out", out, "--format", "json")


def verdicts(result):
    judged = [delta for delta in result.json["deltas"] if delta["metric"] in ("size", "runtime", "device_code")]
    return {(delta["variant"], delta["metric"], delta["name"]): delta["verdict"] for delta in judged}


def test_two_shards_and_a_third_machine_give_the_verdicts_of_one_run(project, tmp_path, new_cache):
    counter = tmp_path / "compiles"
    project.host(FLAGS, command=f"echo >> {counter}; {HOST_COMMAND}", suite=SUITE)
    whole, shards = project("run"), []
    for number in (1, 2):
        checkout = Project(tmp_path / f"checkout{number}")
        shutil.copytree(project.path, checkout.path, dirs_exist_ok=True)
        built = checkout("build", "--shard", f"{number}/2", **new_cache(f"cache{number}"))
        assert (built.code, len(built.variants), "Measuring" in built.err) == (0, 3 - number, False)
        shards.append(through_an_artifact_store(checkout.out))
        for gone in (checkout.path, tmp_path / f"cache{number}"):
            shutil.rmtree(gone)
    alone = merge(tmp_path / "half", shards[0])
    assert (alone.code, alone.json["verdict"], "Shard 2/2 is missing" in alone.findings) == (3, "fail", True)
    assert merge(tmp_path / "merged", *shards).code == 0
    for gone in (project.path, *shards):
        shutil.rmtree(gone)

    timed = buildmatrix("bench", tmp_path / "merged", "--format", "json", **new_cache("cache3"))
    assert timed.code == 0, timed.err
    assert verdicts(timed) == verdicts(whole)
    assert timed.delta("runtime", variant="slow")["verdict"] == "worse"
    assert counter.read_text() == "\n" * 6
    assert not list(tmp_path.glob("cache3/*/locks/*"))
    assert "Measuring" not in buildmatrix("bench", tmp_path / "merged").err


def test_libraries_programs_and_own_wheels_move_with_a_build(project, backend, tmp_path):
    cmake = """
    cmake_minimum_required(VERSION 3.24)
    project(x CXX CUDA)
    set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
    add_library(inner SHARED kernel.cu work.cpp)
    set_target_properties(inner PROPERTIES VERSION 1.2 SOVERSION 1)
    add_executable(app main.cpp)
    target_link_libraries(app inner)
    """
    suite = """
    import os, subprocess, own_wheel
    def test_app():
        assert subprocess.run([os.environ["BUILDMATRIX_ARTIFACTS"] + "/build/app"]).returncode == 42
    """
    main = 'extern "C" int spin(); int main() { return spin(); }'
    project.write(
        {"CMakeLists.txt": cmake, "kernel.cu": KERNEL, "work.cpp": WORK, "main.cpp": main, "s/test_a.py": suite}
    )
    # In an image it would mean a new Python layer, and minutes.
    pip = '[environment]\npip = ["../own_wheel-1-py3-none-any.whl"]' if backend == "local" else ""
    project.write({} if pip else {"own_wheel.py": ""})
    with zipfile.ZipFile(tmp_path / "own_wheel-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("own_wheel.py", "")
        wheel.writestr("own_wheel-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: own-wheel\nVersion: 1\n")
        wheel.writestr("own_wheel-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("own_wheel-1.dist-info/RECORD", "")
    rest = f'build = "cmake"\n{pip}\n[matrix]\narchs = "8.0"\n[bench]\nsuite = "s"'
    assert project.recipe(None, rest)("build", backend=backend).code == 0
    os.unlink(wheel.filename)
    timed = buildmatrix("bench", through_an_artifact_store(project.out), "--format", "json")
    assert (timed.code, f"Backend: {backend}" in timed.err) == (0, True), timed.err
    assert timed.variants["8.0"]["tests"]["test_a.py::test_app"]["status"] == "ok"


def test_a_gate_is_split_with_both_sides_of_a_pair_on_one_machine(project, tmp_path):
    base = project.host('[matrix.flags]\na = {}\nb = { cxx = ["-DB"] }', suite=SUITE).commit()
    project.write({"work.cpp": "#ifdef B\n#define ROUNDS 6\n#else\n#define ROUNDS 0\n#endif\n" + WORK})
    shards = []
    for number, name in ((1, "a"), (2, "b")):
        built = project("build", "--base", base, "--shard", f"{number}/2")
        assert (built.code, built.delta("build_time")["variant"]) == (0, name)
        shards.append(project.out)
    merged = merge(tmp_path / "merged", *shards)
    assert (merged.json["verdict"], "suite has not run" in merged.findings) == ("inconclusive", True)
    timed = buildmatrix("bench", tmp_path / "merged", "--format", "json")
    assert [timed.delta("runtime", variant=name)["verdict"] for name in "ab"] == ["better", "worse"]
    assert timed.code == 1


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("work.cpp", "int more;", "sources"),
        ("buildmatrix.toml", "timeout = 9", "recipes"),
        ("suite/test_work.py", "#", "suites"),
    ],
)
def test_shards_of_different_sources_or_recipes_are_refused(project, tmp_path, name, text, cause):
    project.host(FLAGS, suite=SUITE)("build", "--shard", "1/3")
    first = project.out
    with (project.path / name).open("a") as file:
        file.write(text)
    project("build", "--shard", "2/3")
    result = merge(tmp_path / "merged", first, project.out)
    assert (result.code, cause in result.err, (tmp_path / "merged").exists()) == (2, True, False)


@pytest.mark.docker
def test_an_engine_reached_over_tcp_works_as_a_local_one(project):
    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as engine:
                engine.connect(os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://"))
                threading.Thread(target=pump, args=(self.request, engine), daemon=True).start()
                pump(engine, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        result = project.host(FLAGS, suite=SUITE)(
            "run", backend="docker", DOCKER_HOST=f"tcp://127.0.0.1:{server.server_address[1]}"
        )
        server.shutdown()
    assert result.delta("runtime", variant="slow")["verdict"] == "worse"


def test_shards_that_the_release_built_are_timed(tmp_path):
    merge(tmp_path / "merged", RELEASE / "shard-1", RELEASE / "shard-2")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    timed = buildmatrix("bench", tmp_path / "merged", "--format", "json", PATH=path)
    assert (timed.code, timed.delta("runtime", variant="slow")["verdict"]) == (0, "worse")
