"""A small project with eight short benchmarks, in C++ or through torch, and a competing load."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

# Each runs its body REPEATS times, so 11 in place of 10 is 10% more work.
BODIES = {
    "integer_chain": "for (int i = 0; i < 4000; ++i) x = x * 6364136223846793005u + (x >> 7);",
    "float_chain": "double d = x; for (int i = 0; i < 2000; ++i) d = std::sqrt(d + i); x += d;",
    "matrix_product": "for (int i = 0; i < 24; ++i) for (int j = 0; j < 24; ++j) for (int k = 0; k < 24; ++k)"
    " data[2048 + i * 24 + j] += data[i * 24 + k] * data[1024 + k * 24 + j];",
    "cache_sum": "for (int i = 0; i < 1 << 15; ++i) x += data[i];",
    "memory_stream": "for (int i = 0; i < 1 << 19; i += 8) x += data[i];",
    "pointer_chase": "uint64_t at = 1; for (int i = 0; i < 4000; ++i) at = data[at & 0xffff] + i; x += at;",
    "allocation": "for (int i = 0; i < 500; ++i) { void* volatile p = malloc(32 + i); free(p); }",
    "sorting": "std::vector<uint64_t> v(&data[8192], &data[9216]); std::sort(v.begin(), v.end()); x += v[9];",
}
HEADER = """#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>
static std::vector<uint64_t> data = [] {
  std::vector<uint64_t> v(1 << 19);
  uint64_t x = 1;
  for (auto& item : v) item = (x = x * 6364136223846793005u + 1442695040888963407u) >> 20;
  return v;
}();
"""
SUITE = """import ctypes, os
import pytest

library = ctypes.CDLL(os.path.join(os.environ["BUILDMATRIX_ARTIFACTS"], "libwork.so"))

@pytest.mark.parametrize("name", {names})
def test_work(benchmark, name):
    assert benchmark(getattr(library, name)) == 1
"""
# The same library tells these how often to repeat, so that a change of source slows them in the same way.
TORCH_SUITE = """import ctypes, os
import pytest
import torch

library = ctypes.CDLL(os.path.join(os.environ["BUILDMATRIX_ARTIFACTS"], "libwork.so"))
torch.set_num_threads(1)
torch.manual_seed(0)
square, row, long_row = torch.rand(64, 64), torch.rand(4096), torch.rand(1 << 18)
places = torch.randint(len(long_row), (4096,))
CALLS = dict(
    integer_chain=lambda: torch.cumsum(places, 0),
    float_chain=lambda: torch.softmax(row, 0),
    matrix_product=lambda: square @ square,
    cache_sum=lambda: torch.nn.functional.layer_norm(square, (64,)),
    memory_stream=lambda: long_row.sum(),
    pointer_chase=lambda: long_row[places],
    allocation=lambda: torch.cat([row, row]),
    sorting=lambda: torch.sort(row[:1024]),
)

@pytest.mark.parametrize("name", {names})
def test_work(benchmark, name):
    call, repeats = CALLS[name], ctypes.c_int.in_dll(library, name + "_repeats").value

    def work():
        for _ in range(repeats):
            call()

    benchmark(work)
"""
# With these, the library is a real extension: it links to torch, and each function is an operator of torch's.
EXTENSION_SUITE = """import os
import pytest
import torch

torch.ops.load_library(os.path.join(os.environ["BUILDMATRIX_ARTIFACTS"], "libwork.so"))

@pytest.mark.parametrize("name", {names})
def test_work(benchmark, name):
    benchmark(getattr(torch.ops.work, name))
"""
OPERATORS = """#ifdef AS_OPERATORS
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#define OPERATOR(name) aoti_torch_library_def(library, #name "() -> ()"); \\
  aoti_torch_library_impl(library, #name, [](StableIValue*, uint64_t, uint64_t) { name(); });
static TorchLibraryHandle library;
static int registered = [] { aoti_torch_library_init_def("work", "work.cpp", 0, &library); EACH return 0; }();
#endif
"""
_TORCH = "$(python3 -c 'import importlib.util as u; print(u.find_spec(\"torch\").origin[:-12])')"
LINK_TO_TORCH = f"-DAS_OPERATORS -I{_TORCH}/include -L{_TORCH}/lib -Wl,-rpath,{_TORCH}/lib -ltorch_cpu"
MANAGED_TORCH = '[matrix]\ntorch = ["2.14.1"]\n'
SYSTEM_TOOLS = '[environment]\ntools = "system"\n'
# Aligned, so that work added to one function does not move the loops of the others.
COMPILE = "-O2 -falign-functions=256 -falign-loops=64 -shared -fPIC work.cpp -o libwork.so"


def recipe(tools=SYSTEM_TOOLS, time_budget=600, options="", budget="5%"):
    """Return the project's recipe. `options` are the compiler's."""
    project = f"[project]\ncommand = {json.dumps(f'$CXX $CXXFLAGS {COMPILE} {options}')}\n"
    bench = f'[bench]\nsuite = "suite"\ntime_budget = {time_budget}\n'
    return f'schema = 1\n{project}{tools}{bench}[gate]\nruntime = "{budget}"\n'


def write_source(folder, comment, repeats=None):
    """Write the library's source. `repeats` has the benchmarks that run their body other than ten times."""
    functions = [
        f"volatile int {name}_repeats = {(repeats or {}).get(name, 10)};\n"
        f'extern "C" int {name}() {{ uint64_t x = 1;\n'
        f'  for (int r = {name}_repeats; r--;) {{ {body} asm volatile("" : "+r"(x) :: "memory"); }} return 1; }}\n'
        for name, body in BODIES.items()
    ]
    # Equal binaries are not timed. The note makes them differ and moves nothing, so identical code gets timed too.
    note = f'char note[64] = "{comment}";\n'
    operators = OPERATORS.replace("EACH", " ".join(f"OPERATOR({name})" for name in BODIES))
    (folder / "work.cpp").write_text(f"{note}{HEADER}{''.join(functions)}{operators}")


def git(folder, *arguments):
    """Run git in a folder, and return what it printed."""
    identity = ["-c", "gc.auto=0", "-c", "user.name=measurement", "-c", "user.email=measurement@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def commit(folder, message):
    """Commit everything, and return the commit's hash."""
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", message)
    return git(folder, "rev-parse", "HEAD")


def new_project(folder, benchmarks=BODIES, suite=SUITE, recipe_text=None, repeats=None):
    """Make the project in a new repository, and return its first commit."""
    (folder / "suite").mkdir(parents=True)
    (folder / "suite/test_work.py").write_text(suite.format(names=list(benchmarks)))
    (folder / "buildmatrix.toml").write_text(recipe_text or recipe())
    write_source(folder, "base", repeats)
    git(folder, "init", "--quiet")
    return commit(folder, "Start")


def buildmatrix(folder, *arguments, python=sys.executable, cache=None, codes=(0, 1), checkout=None):
    """Return a command's JSON. `python` is the one that system tools find, and `checkout` another buildmatrix.

    By default each project has a cache of its own, so that parallel ones do not wait for each other.
    """
    path = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "BUILDMATRIX_CACHE": str(cache or folder.parent / "cache")}
    env |= {"PYTHONPATH": str(checkout)} if checkout else {}
    command = [sys.executable, "-m", "buildmatrix", *arguments, "--backend", "local", "--format", "json"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode not in codes:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


BURSTS = """
import os, random, time
parent, block = os.getppid(), bytearray(64 << 20)
while os.getppid() == parent:
    until = time.monotonic() + random.uniform(0.1, 2)
    while time.monotonic() < until:
        bytes(block)
    time.sleep(random.uniform(0, 1))
"""


@contextmanager
def competing_load():
    """Keep one process for each core copying memory in bursts of random length."""
    processes = [subprocess.Popen([sys.executable, "-c", BURSTS]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()
