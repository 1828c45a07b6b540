"""How well build time is judged and explained, and what that costs. It uses the nvcc, g++ and make on PATH.

It runs beside one process for each core that copies memory in bursts, unless it is given --no-load.
"""

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import tempfile
import time
import uuid
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from statistics import median, stdev

from timed import BUILDMATRIX
from workload import competing_load

MAKEFILE = """FLAGS ?= -arch=sm_80
libwork.so: $(patsubst %,%.o,$(wildcard *.cpp *.cu))
\t$(if $(wildcard *.cu),nvcc $(FLAGS),$(CXX)) -shared $^ -o $@
%.cpp.o: %.cpp
\t$(CXX) -O2 -fPIC -c $< -o $@
%.cu.o: %.cu
\tnvcc -O3 -Xcompiler=-fPIC $(FLAGS) -c $< -o $@
"""
RECIPE = 'schema = 1\n[project]\nbuild = "make"\n[environment]\ntools = "system"\n'
TIGHT = '[gate]\nbuild_time = "5%"\nsize = "90000%"\n'
KERNEL = '#include "common.h"\n__global__ void scale(float* x) { x[threadIdx.x] *= 2; }\n'
HEADERS = ["regex", "cub/cub.cuh", "thrust/sort.h", "future", "cuda/std/complex", "filesystem", "cuda/std/chrono"]


def functions(count, name):
    """Host code whose compile time is in proportion to `count`."""
    body = "{ for (int i = 0; i < n; ++i) for (int j = 0; j < n; ++j) x[i] += x[j] * N / (1 + x[i ^ j] * (i % N)); }"
    return "".join(f"void {name}{n}(float* x, int n) {body.replace('N', str(n + 3))}\n" for n in range(count))


def plants():
    """Yield a kind, a word that names the cause, and the files that plant it."""
    for header in HEADERS:
        yield "header", header.rpartition("/")[2], {"common.h": f"#include <{header}>\n"}
    for size in (50, 70, 90, 105):
        text = "template <int A, int B> struct Deep { enum { n = Deep<A - 1, B>::n ^ Deep<A, B - 1>::n }; };\n"
        text += "template <int B> struct Deep<0, B> { enum { n = 1 }; };\n"
        text += f"template <int A> struct Deep<A, 0> {{ enum {{ n = 2 }}; }};\nint deep = Deep<{size}, 90>::n;\n"
        yield "template", "Deep", {"a.cu": KERNEL + text}
    for count in (30, 60, 90):
        text = "template <int N> __global__ void tiled(float* x) { x[N] = sinf(x[threadIdx.x] * N) / x[0]; }\n"
        text += "".join(f"template __global__ void tiled<{n}>(float*);\n" for n in range(count))
        yield "template", "tiled", {"a.cu": KERNEL + text}
    for count in (40, 60, 80, 110, 150, 200):
        loop = f"for (int i = 0; i < {count}; ++i) x[i * threadIdx.x] = sinf(x[i]) / x[i + 1];"
        yield (
            "kernel",
            "unrolled",
            {"a.cu": f"{KERNEL}__global__ void unrolled(float* x) {{\n#pragma unroll\n{loop}}}\n"},
        )


def run(*command, cwd, **env):
    return subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | env, capture_output=True, text=True)


def cost_of(work):
    """The wall time of some work, and the CPU time of all the processes that it waits for."""
    started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    work()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


class Project:
    def __init__(self, scratch, files, rest=""):
        self.scratch, self.path = scratch, Path(tempfile.mkdtemp(dir=scratch))
        self.write(files | {"Makefile": MAKEFILE, "buildmatrix.toml": RECIPE + rest})
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "--all"], [*identity, "commit", "-m", "Base"]):
            run("git", *command, cwd=self.path)

    def write(self, files):
        for name, text in files.items():
            (self.path / name).write_text(text)

    def __call__(self, *command):
        options = ["--backend", "local", "--out", self.scratch / uuid.uuid4().hex, "--format", "json"]
        done = run(*BUILDMATRIX, *command, *options, cwd=self.path, BUILDMATRIX_CACHE=str(self.scratch / "cache"))
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def gate(self, files):
        """The delta of build time, once these files are written over the base."""
        run("git", "checkout", ".", cwd=self.path)
        self.write(files)
        report = self("gate", "--base", "HEAD")
        (delta,) = (delta for delta in report["deltas"] if delta["metric"] == "build_time")
        assert delta["ratio"], report["findings"]
        return delta

    def by_hand(self, *arguments):
        copy = shutil.copytree(self.path, self.scratch / uuid.uuid4().hex)
        assert run("make", f"-j{len(os.sched_getaffinity(0))}", *arguments, cwd=copy).returncode == 0


def accuracy(scratch, arguments):
    """Every file gets a new comment, so that all are compiled again and no time is the same by identity."""

    def files(count):
        return {f"{name}.cpp": f"// {uuid.uuid4()}\n{functions(count, name)}" for name in "ab"}

    project = Project(scratch, files(100), TIGHT)
    for title, count, gates in (("Identical work", 100, arguments.gates), ("10% more", 110, arguments.gates // 5)):
        deltas = [project.gate(files(count)) for _ in range(gates)]
        ratios = [delta["ratio"] for delta in deltas]
        verdicts = Counter("fails" if delta["over_budget"] else delta["verdict"] for delta in deltas)
        near = sum(abs(ratio * 100 / count - 1) <= 0.03 for ratio in ratios)
        print(f"{title}: {dict(verdicts)}; {near} within 3%; median {median(ratios):.3f}, sd {stdev(ratios):.4f}")
    walls = [cost_of(project.by_hand)[0] for _ in range(arguments.gates // 5 * 2)]
    ratios = [second / first for first, second in zip(walls[::2], walls[1::2], strict=True)]
    print(f"make, twice: {sum(ratio > 1.05 for ratio in ratios)} of {len(ratios)} over; sd {stdev(ratios):.3f}")


def causes(scratch, arguments):
    project, ours, theirs = Project(scratch, {"a.cu": KERNEL, "common.h": ""}, TIGHT), Counter(), Counter()
    for kind, word, files in plants():
        found = [cause for cause in project.gate(files)["causes"] if cause["kind"] != "file"]
        ours[kind] += bool(found) and word in found[0]["name"] and found[0]["kind"] == kind
        if arguments.ctadvisor:
            theirs[kind] += is_first_for_ctadvisor(arguments.ctadvisor, project, word)
        print(kind, word, [(cause["name"], round(cause["seconds"], 2)) for cause in found[:3]], flush=True)
    print(f"Ranked first, of {dict(Counter(kind for kind, _, _ in plants()))}: {dict(ours)}; ctadvisor {dict(theirs)}")


def is_first_for_ctadvisor(program, project, word):
    """It sees head alone, and has several lists. The first three lines of any of them count."""
    folder = Path(tempfile.mkdtemp(dir=project.scratch))
    run("nvcc", "-O3", "-arch=sm_80", f"--fdevice-time-trace={folder}/trace", "-c", project.path / "a.cu", cwd=folder)
    printed = run(program, "--trace-file-path", folder, "--thread-number", "1", cwd=folder).stdout
    return any(word in first for first in re.findall(r"^Top .*\n((?:.*\n){1,3})", printed, re.MULTILINE))


def matrix(scratch, _arguments):
    kernels = "".join(plant["a.cu"] for _, word, plant in list(plants())[14:15])
    files = {f"f{n}.cu": kernels.replace("unrolled", f"u{n}").replace("scale", f"s{n}") for n in range(8)}
    archs = {"ampere": "80", "hopper": "90", "both": "80 90"}
    lists = ", ".join(f'{name} = "{" ".join(f"{n[0]}.{n[1]}" for n in each.split())}"' for name, each in archs.items())
    project = Project(scratch, files | {"common.h": ""}, f"[matrix]\narchs = {{ {lists} }}\n")
    project.write({"Makefile": MAKEFILE.replace("-arch=sm_80", "")})

    def by_hand():
        for each in archs.values():
            project.by_hand("FLAGS=" + " ".join(f"-gencode=arch=compute_{n},code=sm_{n}" for n in each.split()))

    before, ours, after = (cost_of(work) for work in (by_hand, lambda: project("run"), by_hand))
    for what, first, own, last in zip(("wall", "CPU"), before, ours, after, strict=True):
        print(f"{what}: {own:.0f} s, by hand {first:.0f} and {last:.0f} s: {2 * own / (first + last):.2f}x")


def overhead(scratch, _arguments):
    """The wall time that each further tiny file adds, with one job."""
    slopes = {}
    for way in ("by hand", "buildmatrix") * 3:
        walls = []
        for count in (20, 320):
            project = Project(scratch, {f"f{n}.cpp": f"int v{n}; // {uuid.uuid4()}" for n in range(count)})
            project.write({"buildmatrix.toml": RECIPE.replace('"make"', '"make"\njobs = 1')})
            if way == "by hand":
                walls.append(cost_of(lambda project=project: project.by_hand("-j1"))[0])
            else:
                walls.append(project("run")["variants"][0]["build_wall_time"])
        slopes.setdefault(way, []).append((walls[1] - walls[0]) / 300 * 1000)
    print("; ".join(f"{way}: {median(each):.1f} ms a compile" for way, each in slopes.items()))
    project = Project(scratch, {f"f{n}.cpp": f"int v{n};" for n in range(300)})
    project.gate({})
    ours = cost_of(lambda: project.gate({"f7.cpp": "int v7; // A comment."}))[1]
    print(f"A comment in one of 300: {ours:.1f} s of CPU, and a cold make {cost_of(project.by_hand)[1]:.1f} s")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (accuracy, causes, matrix, overhead)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=list(measures))
    parser.add_argument("--gates", type=int, default=100, help="of identical work; a fifth as many have more")
    parser.add_argument("--ctadvisor", metavar="PROGRAM")
    parser.add_argument("--no-load", action="store_true")
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, nullcontext() if parsed.no_load else competing_load():
        measures[parsed.measure](Path(folder), parsed)
