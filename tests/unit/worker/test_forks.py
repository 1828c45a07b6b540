"""Forks of a shared parent: real agents and processes in homes with no build, and a tiny stand-in for torch."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from buildmatrix.execute.backends.local import PipeChannel
from buildmatrix.execute.job import make_job
from buildmatrix.execute.planning import load_plan
from buildmatrix.execute.source import Snapshot
from buildmatrix.execute.timing.processes.driver import VariantDriver
from buildmatrix.execute.timing.processes.parents import ParentPlan
from buildmatrix.execute.timing.suites.suite import suite_of

TORCH = """
import os, helper, types
imported_by = os.getpid()
os.environ["SET_BY_TORCH"] = "1"
# With `started`, CUDA is on in a parent. It never is in a session, which would then look for a GPU.
cuda = types.SimpleNamespace(is_initialized=lambda: {started} and "PYTEST_VERSION" not in os.environ)
def manual_seed(seed): pass
"""
SUITE = """
import ctypes, json, mmap, os, subprocess, sys, tempfile
{before}
import torch
import work

def test_tell():
    page = mmap.mmap(-1, 1 << 22)
    facts = dict(
        parent=torch.imported_by, pid=os.getpid(), side=work.SIDE, library=ctypes.CDLL("libside.so").side(),
        child=subprocess.check_output([sys.executable, "-c", "import work; print(work.SIDE)"], cwd="/", text=True),
        temporary=tempfile.gettempdir(), folder=os.getcwd(), path=sys.path, variables=sorted(os.environ),
        layout=ctypes.addressof(ctypes.c_char.from_buffer(page)),
    )
    print("FACTS", json.dumps(facts), flush=True)

def test_crash():
    os.abort()

def test_hang():
    subprocess.Popen(["sleep", "99"], start_new_session=True, stdout=subprocess.DEVNULL).wait()
"""


@contextmanager
def agent(home, variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, home / "worker", "serve"], env=os.environ | variables, **pipes) as process:
        yield process, open(os.devnull, "rb")  # noqa: SIM115


@pytest.fixture
def sides(project, tmp_path):
    """Return a function that connects to two sides, and gives a way to run their blocks."""
    with ExitStack() as stack:

        def sides(before="", files=None, started=False, may_last=True, sockets=tmp_path):
            installed = tmp_path / "site-packages"
            installed.mkdir()
            (installed / "torch.py").write_text(TORCH.format(started=started))
            (installed / "helper.py").write_text("")
            project.write({"bench/test_a.py": SUITE.format(before=before), **(files or {})})
            project.recipe("true", '[environment]\ntools = "system"\n[bench]\nsuite = "bench"\ntimeout = 3')
            drivers = []
            for side in (1, 2):
                plan = load_plan(str(project.write({"work.py": f"SIDE = {side}"}).path))
                home = tmp_path / f"home {side}"
                make_job(plan.file, plan.baseline, Snapshot.of_copy(plan.file.source, "digest")).write_home(home)
                (home / "out").mkdir()
                (home / "out/artifacts.json").write_text("[]")
                (home / "tools/lib").mkdir(parents=True)
                compile_it = ["gcc", "-shared", "-xc", "-", "-o", home / "tools/lib/libside.so"]
                subprocess.run(compile_it, input=f"int side() {{ return {side}; }}", text=True, check=True)
                channel = stack.enter_context(closing(PipeChannel(agent(home, {"PYTHONPATH": str(installed)}))))
                drivers.append(VariantDriver(channel, suite_of(plan.file), time.monotonic))
            return Blocks(drivers, ParentPlan(sockets, may_last))

        yield sides


class Blocks:
    def __init__(self, drivers, parents):
        self.drivers, self._parents, self._number = drivers, parents, 0

    def run(self, *tests):
        """Run these tests and then test_tell on both sides, and return what each told."""
        self._number += 1
        self._parents.assign(self.drivers, self._number)
        for driver in self.drivers:
            driver.launch()
        for driver in self.drivers:
            driver.await_collection()
            for test in (*tests, "test_tell"):
                driver.begin(f"test_a.py::{test}", None)
            driver.stop()
        assert all("FACTS" in driver.log for driver in self.drivers), [driver.log for driver in self.drivers]
        return [json.loads(driver.log.partition("FACTS")[2].splitlines()[0]) for driver in self.drivers]


def are_fresh(told):
    return all(facts["parent"] == facts["pid"] for facts in told)


def test_a_fork_is_its_variants_process_in_all_but_who_imported_torch_and_its_layout(sides):
    blocks = sides()
    fresh, second, third = blocks.run(), blocks.run(), blocks.run()
    assert are_fresh(fresh) and not are_fresh(second)
    assert len({facts["parent"] for facts in second + third}) == 1
    assert len({facts["layout"] for facts in second + third}) > 2
    for side, (first, fork) in enumerate(zip(fresh, third, strict=True), start=1):
        assert (fork["side"], fork["library"], fork["child"]) == (side, side, f"{side}\n")
        assert "SET_BY_TORCH" in fork["variables"]
        assert {name for name in first if first[name] != fork[name]} == {"parent", "pid", "layout"}


def test_a_matrix_gets_a_new_parent_for_each_block_and_none_outlives_its_agent(sides):
    blocks = sides(may_last=False)
    _, second, third = blocks.run(), blocks.run(), blocks.run()
    assert [len({facts["parent"] for facts in told}) for told in (second, third, second + third)] == [1, 1, 2]
    for driver in blocks.drivers:
        driver.channel.close()
    assert not any(Path(f"/proc/{facts['parent']}").exists() for facts in second + third)


def test_a_fork_that_crashes_or_hangs_is_told_as_a_fresh_process_is(sides):
    blocks = sides()
    blocks.run()
    assert not are_fresh(blocks.run("test_crash", "test_hang"))
    for driver in blocks.drivers:
        crash, hang = (driver.cells[f"test_a.py::{test}"] for test in ("test_crash", "test_hang"))
        assert (crash.status, crash.reason, hang.status) == ("crashed", "killed by SIGABRT", "timeout")


@pytest.mark.parametrize(
    "obstacle",
    [
        {"before": "os.environ['OMP_NUM_THREADS'] = '7'"},
        {"before": "sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)"},
        {"before": "ctypes.CDLL('libside.so')"},
        {"files": {"helper.py": "# The project's own, which torch imports in place of the installed one."}},
        {"started": True},
        {"sockets": Path("/not/in/this/container")},
    ],
    ids=["a variable", "loader flags", "own library first", "shadowed module", "CUDA has started", "out of reach"],
)
def test_processes_stay_fresh_where_a_fork_would_differ(sides, obstacle):
    blocks = sides(**obstacle)
    assert all(are_fresh(blocks.run()) for _ in range(3))
    assert [driver.parent for driver in blocks.drivers] == [None, None]
