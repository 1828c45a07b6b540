"""Small real projects for the end-to-end tests, and the command line run on them."""

import io
import json
import os
import subprocess
import sys
import textwrap
import time
import uuid
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from buildmatrix import main

ROOT = Path(__file__).parent.parent
RELEASE = ROOT / "tests/release-de627c5"
KERNEL = "__global__ void scale(float* x) { x[threadIdx.x] *= 2; }\n"
CUDA_COMMAND = "$CUDACXX $CUDAFLAGS -cudart=shared -Xcompiler=-fPIC -shared kernel.cu -o libwork.so"
HOST_COMMAND = "$CXX -O2 $CXXFLAGS -fPIC -shared work.cpp $LDFLAGS -o libwork.so"
WORK = """
#ifndef ROUNDS
#define ROUNDS 1
#endif
#ifndef ANSWER
#define ANSWER 42
#endif
extern "C" int spin() {
  unsigned long x = 1;
  for (long i = 0; i < 20000L * ROUNDS; ++i) { x = x * 3 + 1; asm volatile("" : "+r"(x)); }
  return ANSWER;
}
"""
LOAD = """
import ctypes, os, pytest
library = ctypes.CDLL(os.path.join(os.environ["BUILDMATRIX_ARTIFACTS"], "libwork.so"))
"""
SUITE = LOAD + "\ndef test_spin(benchmark):\n    assert benchmark(library.spin) == 42\n"


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def variants(self):
        return {variant["id"]: variant for variant in self.json["variants"]}

    @property
    def findings(self):
        return "\n".join(self.json["findings"])

    def delta(self, metric, name="", variant=""):
        deltas = [d for d in self.json["deltas"] if d["metric"] == metric and name in d["name"]]
        (found,) = [delta for delta in deltas if variant in delta["variant"]]
        return found


def buildmatrix(*arguments, cwd=None, **env):
    command = [sys.executable, "-m", "buildmatrix", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def in_process(*arguments, cwd="."):
    """As `buildmatrix`, without the cost of a new interpreter."""
    with chdir(cwd), redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = main(list(map(str, arguments)))
    assert "Traceback" not in err.getvalue(), err.getvalue()
    return Result(code, out.getvalue(), err.getvalue())


def eventually(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Project:
    def __init__(self, path):
        self.path, self.out = path, path.with_name("out")
        # Unlike any other test's source, so that no build comes from the shared cache.
        self.write({"unique.txt": uuid.uuid4().hex})

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text))
        return self

    def recipe(self, command, rest=""):
        line = f"command = {json.dumps(command)}\n" if command else ""
        return self.write({"buildmatrix.toml": f"schema = 1\n[project]\n{line}{textwrap.dedent(rest)}"})

    def host(self, rest="", command=HOST_COMMAND, suite=None):
        self.write({"work.cpp": WORK} | ({"suite/test_work.py": suite} if suite else {}))
        return self.recipe(command, textwrap.dedent(rest) + ('\n[bench]\nsuite = "suite"\n' if suite else ""))

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.path, text=True).strip()

    def commit(self, message="Change"):
        if not (self.path / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def __call__(self, command, *arguments, backend="local", out=None, **env):
        self.out = out or self.path.with_name(f"out-{uuid.uuid4().hex[:6]}")
        options = ["--backend", backend, "--out", self.out, "--format", "json"]
        return buildmatrix(command, *options, *arguments, cwd=self.path, **env)
