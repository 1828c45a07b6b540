"""What four kinds of pull request cost to gate, in CPU time against one cold build by hand, beside ccache and sccache.

The project is made up: CUDA files of about equal cost, for two architectures. It uses the nvcc, make, cmake, ccache and
sccache on PATH. The two caches are given what a gate has to do: build head, and with an empty store the base first.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

from timed import BUILDMATRIX

KERNELS = """#include <cuda_fp16.h>
#include "common.cuh"
template <int N> __global__ void mix_NUMBER(float* x, int n) {
  float sum = SEED;
#pragma unroll
  for (int i = 0; i < N; ++i) sum = step(sum, x[(threadIdx.x + i * NUMBER) % n]);
  x[threadIdx.x] = sum;
}
extern "C" void run_NUMBER(float* x, int n) {
  mix_NUMBER<8><<<1, 32>>>(x, n); mix_NUMBER<16><<<1, 32>>>(x, n); mix_NUMBER<24><<<1, 32>>>(x, n);
}
"""
COMMON = "__device__ inline float step(float sum, float x) { return sinf(sum) * x + expf(x) / (1 + sum * sum); }\n"
MAKEFILE = """NVCC ?= nvcc
FLAGS = -O3 -Xcompiler=-fPIC -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 -DSEED=1
libmix.so: $(patsubst %.cu,%.o,$(wildcard *.cu))
\tnvcc -shared -cudart=shared $^ -o $@ -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90
%.o: %.cu
\t$(NVCC) $(FLAGS) -MD -MF $@.d -c $< -o $@
"""
CMAKE = """cmake_minimum_required(VERSION 3.24)
project(mix CUDA)
file(GLOB sources *.cu)
add_library(mix SHARED ${sources})
set_target_properties(mix PROPERTIES CUDA_ARCHITECTURES "80-real;90-real")
target_compile_options(mix PRIVATE -DSEED=1)
"""
BUILD_FILES = {"make": ("Makefile", MAKEFILE), "cmake": ("CMakeLists.txt", CMAKE)}
CHANGES = {
    "a README line": lambda project, _: append(project / "README.md", "One more line.\n"),
    "one source file": lambda project, _: append(project / "file7.cu", 'extern "C" int added() { return 7; }\n'),
    "a flag that changes every file": lambda project, name: replace(project / name, "-DSEED=1", "-DSEED=2"),
    "an empty store, one source file": lambda project, _: append(project / "file7.cu", "int another;\n"),
}


def append(path, text):
    path.write_text(path.read_text() + text)


def replace(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def cpu_seconds(work):
    """The CPU time of all the processes that `work` starts and waits for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    work()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run(*command, cwd, **env):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


class Project:
    def __init__(self, folder, system, files):
        self.path, self.system, self.folder = folder / "project", system, folder
        self.path.mkdir()
        self.build_file, text = BUILD_FILES[system]
        recipe = f'schema = 1\n[project]\nbuild = "{system}"\n[environment]\ntools = "system"\n'
        texts = {self.build_file: text, "common.cuh": COMMON, "README.md": "# Mix\n", "buildmatrix.toml": recipe}
        texts |= {f"file{number}.cu": KERNELS.replace("NUMBER", str(number)) for number in range(1, files + 1)}
        for name, content in texts.items():
            (self.path / name).write_text(content)
        self.git("init")
        self.git("add", "--all")
        self.git("-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "Base")

    def git(self, *arguments):
        run("git", *arguments, cwd=self.path)

    def by_hand(self, launcher="", **env):
        """Build a fresh copy, always at one path, as a CI job would."""
        copy = self.folder / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(self.path, copy)
        for path in copy.iterdir():
            os.utime(path, (1e9, 1e9))  # ccache stores nothing that was made from a very new file
        time.sleep(1)
        jobs = len(os.sched_getaffinity(0))
        if self.system == "make":
            run("make", f"-j{jobs}", f"NVCC={launcher} nvcc", cwd=copy, **env)
        else:
            options = ["-GNinja", "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_CUDA_COMPILER_LAUNCHER={launcher}"]
            run("cmake", "-B", "build", *options, cwd=copy, **env)
            run("cmake", "--build", "build", f"-j{jobs}", cwd=copy, **env)

    def gate(self, store):
        out = Path(tempfile.mkdtemp(dir=self.folder))
        options = ["--base", "HEAD", "--backend", "local", "--out", out, "--format", "json"]
        report = json.loads(run(*BUILDMATRIX, "gate", *options, cwd=self.path, BUILDMATRIX_CACHE=str(store)))
        if report["verdict"] != "pass":
            raise SystemExit(f"The gate is {report['verdict']}: {report['findings']}")

    def ccache(self, store):
        self.by_hand("ccache", CCACHE_DIR=str(store), CCACHE_DEPEND="1")

    def sccache(self, store):
        """Its server runs the compilers, so it is a child of this process, whose time then counts."""
        env = {"SCCACHE_DIR": str(store), "SCCACHE_SERVER_UDS": str(self.folder / "socket")}
        serving = os.environ | env | {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"}
        with subprocess.Popen(["sccache"], env=serving, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                self.by_hand("sccache", **env)
            finally:
                server.terminate()
        (self.folder / "socket").unlink(missing_ok=True)


def costs_of(project, tool):
    """The CPU seconds of each change. `tool` builds the working tree with a store."""
    store = Path(tempfile.mkdtemp(dir=project.folder))
    project.git("checkout", ".")
    tool(store)
    costs = {}
    for name, change in CHANGES.items():
        project.git("checkout", ".")
        costs[name] = 0
        if "empty" in name:
            shutil.rmtree(store)
            if tool != project.gate:
                costs[name] = cpu_seconds(lambda: tool(store))
        change(project.path, project.build_file)
        costs[name] += cpu_seconds(lambda: tool(store))
    project.git("checkout", ".")
    return costs


def main(folder, arguments):
    project = Project(folder, arguments.system, arguments.files)
    tools = {"buildmatrix": project.gate} | {peer: getattr(project, peer) for peer in arguments.peers}
    colds = [cpu_seconds(project.by_hand)]
    ratios = defaultdict(list)
    for name in ["buildmatrix"] * arguments.rounds + arguments.peers:
        costs = costs_of(project, tools[name])
        colds.append(cpu_seconds(project.by_hand))
        # A machine's speed drifts, so each round is held against the cold builds just before and after it.
        for change, cost in costs.items():
            ratios[name, change].append(cost / mean(colds[-2:]))
    print(f"One cold build by hand: {min(colds):.1f} to {max(colds):.1f} s of CPU, in {len(colds)}.\n")
    print(f"| Pull request | {' | '.join(tools)} |\n|---{'|---' * len(tools)}|")
    for change in CHANGES:
        print(f"| {change} | {' | '.join(shown(ratios[tool, change]) for tool in tools)} |")


def shown(ratios):
    return f"{median(ratios):.3f}x" + (f" ({min(ratios):.3f} to {max(ratios):.3f})" if len(ratios) > 1 else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--system", choices=list(BUILD_FILES), default="make")
    parser.add_argument("--files", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3, help="of buildmatrix; each peer has one")
    parser.add_argument("--peers", nargs="*", choices=["ccache", "sccache"], default=["ccache", "sccache"])
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args())
