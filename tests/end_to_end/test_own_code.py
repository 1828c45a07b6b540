"""Each side runs its own code under the shared suite: real benchmark processes, most of them in homes with no build."""

import _ctypes
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from projects import HOST_COMMAND, RELEASE, WORK

from buildmatrix.execute.cache import Cache
from buildmatrix.execute.distributed.handover import Handover
from buildmatrix.execute.job import make_job
from buildmatrix.execute.planning import load_plan
from buildmatrix.execute.source import Snapshot
from buildmatrix.execute.timing.suites.suite import suite_of
from buildmatrix.results.folder import RunFolder
from buildmatrix.worker import protocol

OWN = "SIDE = 'own'"
FOREIGN = "SIDE = 'checkout'"
IS_OWN = """
import subprocess, sys, {0}
def test_own():
    assert {0}.SIDE == 'own'
    assert subprocess.check_output([sys.executable, '-c', 'import {0}; print({0}.SIDE)'], cwd='/') == b'own\\n'
"""
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "pkg" else None
sys.meta_path.insert(0, Finder)
"""


class Side:
    """A home that holds the project as it is now, and a Python whose environment lies inside the checkout."""

    def __init__(self, project, files, suite, source="."):
        rest = f'source = "{source}"\n[environment]\ntools = "system"\n[bench]\nsuite = "{suite}"'
        plan = load_plan(str(project.write(files).recipe("true", rest).path))
        self.file = plan.file
        self.home = project.path.with_name("h\xf6me")
        make_job(plan.file, plan.baseline, Snapshot.of_copy(plan.file.source, "digest")).write_home(self.home)
        (self.home / "out").mkdir()
        self.built({})
        venv.create(project.path / "env", symlinks=True)
        self.python = project.path / "env/bin/python"
        (self.site,) = project.path.glob("env/lib/*/site-packages")
        folders = {sysconfig.get_path("purelib"), str(Path(pytest.__file__).parents[1])}
        (self.site / "tools.pth").write_text("\n".join(folders))

    def built(self, files):
        for name, content in files.items():
            (self.home / "src" / name).write_bytes(content)
        (self.home / "out/artifacts.json").write_text(json.dumps(list(files)))

    def run(self, suite=None, **env):
        """Return the outcome of each test, and of each file that could not be collected."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([self.python, self.home / "worker", "serve"], env=os.environ | env, **pipes) as agent:

            def ask(request):
                agent.stdin.write(request.to_line())
                agent.stdin.flush()
                return json.loads(agent.stdout.readline())

            ask((suite or suite_of(self.file)).request())
            ask(protocol.StartProcess(clear_l2=False))
            collected = ask(protocol.AwaitCollection(120))
            assert "tests" in collected, ask(protocol.StopProcess())["log"]
            outcomes = collected["errors"]
            for test in collected["tests"]:
                reply = ask(protocol.RunTest(120, test, None))
                outcomes[test] = (ask(protocol.FinishTest(120)) if reply["kind"] == "Ready" else reply)["outcome"]
        return {
            name: "ok" if outcome["status"] == "ok" else f"{outcome['status']}: {outcome['reason']}"
            for name, outcome in outcomes.items()
        }


@pytest.mark.parametrize(
    ("suite", "source", "test", "module", "file"),
    [
        (".", ".", "test_a.py", "work", "work.py"),
        ("bench", ".", "bench/test_a.py", "pkg", "src/pkg/__init__.py"),
        ("bench", ".", "bench/test_a.py", "space.work", "space/work.py"),
        (".", "ext", "test_a.py", "work", "ext/work.py"),
        ("bench", "ext", "bench/test_a.py", "work", "ext/work.py"),
    ],
)
def test_a_checkout_on_pythonpath_is_not_imported(project, suite, source, test, module, file):
    side = Side(project, {file: OWN, test: IS_OWN.format(module)}, suite, source)
    project.write({file: FOREIGN})
    paths = os.pathsep.join(str(project.path / name) for name in ("src", "ext", "."))
    assert side.run(PYTHONPATH=paths) == {"test_a.py::test_own": "ok"}


@pytest.mark.parametrize("kind", ["pth", "finder", "copy"])
def test_an_installed_project_is_not_imported(project, kind):
    file = "python/pkg/__init__.py" if kind == "copy" else "bindings/pkg/__init__.py"
    side = Side(project, {file: OWN, "bench/test_a.py": IS_OWN.format("pkg")}, "bench")
    project.write({file: FOREIGN})
    if kind == "pth":
        (side.site / "pkg.pth").write_text(str(project.path / "bindings"))
    elif kind == "finder":
        (side.site / "pkg_finder.py").write_text(FINDER.format(str(project.path / file)))
        (side.site / "pkg.pth").write_text("import pkg_finder")
    else:
        shutil.copytree(project.path / "python/pkg", side.site / "pkg")
    assert side.run() == {"test_a.py::test_own": "ok"}


def test_a_wheel_stands_in_for_its_source_around_a_suite_in_the_package(project):
    files = {"pkg/__init__.py": FOREIGN, "pkg/benchmarks/__init__.py": "", "conftest.py": ""}
    side = Side(project, files | {"pkg/benchmarks/test_a.py": IS_OWN.format("pkg")}, "pkg/benchmarks")
    (side.home / "site/pkg").mkdir(parents=True)
    (side.home / "site/pkg/__init__.py").write_text(OWN)
    assert side.run() == {"test_a.py::test_own": "ok"}


def test_the_shared_suite_replaces_a_sides_own_and_means_what_it_does_under_pytest(project):
    broken = "raise RuntimeError"
    own = {"conftest.py": broken, "bench/helper.py": broken, "bench/test_added.py": broken, "bench/conftest.py": broken}
    side = Side(project, own | {"tools/work.py": OWN, "data.txt": "own"}, "bench")
    shutil.rmtree(project.path / "bench")
    conftest = """
    import pathlib, pytest, sys
    sys.path.insert(0, str(pathlib.Path(__file__).parent / "tools"))
    def pytest_addoption(parser): parser.addoption("--size")
    def pytest_configure(config): config.option.benchmark_skip = True
    def pytest_collection_modifyitems(config, items): config.hook.pytest_deselected(items=[items.pop()])
    @pytest.fixture
    def size(request): return request.config.getoption("--size")
    """
    tests = """
    import helper, pathlib, pytest, work
    @pytest.mark.timeout(3)
    def time_it(benchmark, size, request):
        assert (benchmark(int, size), work.SIDE, helper.SHARED) == (7, "own", True)
        assert pathlib.Path("data.txt").read_text() == (request.config.rootpath / "data.txt").read_text() == "own"
        pathlib.Path("data.txt").write_text("spoiled")
    def time_later(): pass
    """
    settings = """
    [tool.pytest.ini_options]
    addopts = "-n 2 --cov -x -k nothing --size=7 --benchmark-disable --strict-markers --import-mode=importlib"
    python_functions = "time_*"
    filterwarnings = ["error"]
    unknown = 1
    """
    project.write({"conftest.py": conftest, "pyproject.toml": settings, "bench/test_z.py": tests, "data.txt": ""})
    project.write({"bench/helper.py": "SHARED = True", "tools/work.py": FOREIGN, "bench/test_a.py": "import absent"})
    project.write({"bench/test_b.py": "import os; os.abort()", "bench/test_c.py": "raise SystemExit(3)"})
    before = {path: path.read_bytes() for path in (side.home / "src").rglob("*") if path.is_file()}
    outcomes = side.run()
    assert {name: outcome.partition(":")[0] for name, outcome in outcomes.items()} == {
        "test_a.py": "error", "test_b.py": "error", "test_c.py": "error",
        "test_z.py::time_it": "ok", "test_z.py::time_later": "skipped",
    }  # fmt: skip
    assert "SIGABRT" in outcomes["test_b.py"]
    assert {path: path.read_bytes() for path in (side.home / "src").rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("sys.path.append(checkout); import late", "late.py"),
        ("m = u.module_from_spec(u.spec_from_file_location('m', checkout + '/late.py'))", "late.py"),
        ("ctypes.CDLL(checkout + '/libwork.so')", "libwork.so"),
    ],
)
def test_code_that_still_comes_from_the_checkout_is_an_error_that_names_it(project, code, named):
    start = f"import ctypes, sys, importlib.util as u\ncheckout = {str(project.path)!r}\n"
    side = Side(project, {"bench/test_a.py": f"{start}{code}\ndef test_it(): pass"}, "bench")
    side.built({"libwork.so": b"own"})
    project.write({"late.py": ""})
    shutil.copy(_ctypes.__file__, project.path / "libwork.so")
    (outcome,) = side.run().values()
    assert outcome.startswith("error")
    assert str(project.path / named) in outcome


def test_names_hold_nothing_of_one_side_and_a_lost_artifact_is_no_skip(project):
    tests = """
    import glob, os, pytest, tempfile
    built = os.environ["BUILDMATRIX_ARTIFACTS"]
    (library,) = glob.glob(built + "/libwork-*.so")
    folder = tempfile.TemporaryDirectory()
    paths = [library, os.path.realpath(library), __file__, folder.name + "/x"]
    @pytest.mark.parametrize("path", [pytest.param(path, id=path) for path in paths])
    def test_it(path): pass
    @pytest.mark.skipif(not os.path.exists(built + "/libgone.so"), reason="not built")
    def test_gone(): pass
    """
    side = Side(project, {"bench/test_a.py": tests}, "bench")
    side.built({"libwork-1.2.so": b"\x7fELF", "libgone.so": b""})
    (side.home / "src/libgone.so").unlink()
    outcomes = side.run()
    assert outcomes.pop(".").startswith("error: libgone.so is gone")
    assert outcomes.pop("test_a.py::test_gone").startswith("error: libgone.so is gone")
    assert [name.removeprefix("test_a.py::test_it") for name in outcomes] == [
        "[$BUILDMATRIX_ARTIFACTS/libwork-VERSION.so]",
        "[$BUILDMATRIX_ARTIFACTS/libwork-VERSION.so]#2",
        "[$BUILDMATRIX_ARTIFACTS/bench/test_a.py]",
        "[$TEMPORARY/x]",
    ]


def test_the_suite_of_a_released_shard_runs_under_its_released_names(project, tmp_path):
    side = Side(project, {"test_a.py": ""}, ".")
    handover = Handover(RunFolder(RELEASE / "shard-2"), Cache(), tmp_path)
    (job,) = handover.jobs_to_time(RunFolder(RELEASE / "shard-2").read().builds.values()).values()
    job.write_home(tmp_path / "released")
    side.built({"libwork.so": (tmp_path / "released/src/libwork.so").read_bytes()})
    assert side.run(handover.suite()) == {"test_work.py::test_spin": "ok"}


@pytest.mark.parametrize("has_own", [True, False])
def test_the_load_check_takes_the_builds_own_copy_or_fails(project, has_own):
    side = Side(project, {"test_a.py": ""} | ({"python/pkg/__init__.py": "1 / 0"} if has_own else {}), ".")
    project.write({"python/pkg/__init__.py": ""})
    (side.site / "pkg_finder.py").write_text(FINDER.format(str(project.path / "python/pkg/__init__.py")))
    (side.site / "pkg.pth").write_text("import pkg_finder")
    request = json.dumps({"path": [str(side.home / "src")], "module": "pkg"})
    command = [side.python, side.home / "worker/buildmatrix_worker/building/products/load.py"]
    reply = subprocess.check_output(command, input=request, text=True, cwd=side.home / "src")
    assert ("ZeroDivisionError" if has_own else "not from this build") in json.loads(reply)["error"]


def test_a_gate_fails_on_slower_python_beside_the_tests(project, backend):
    tools = '[environment]\ntools = "system"\n' if backend == "local" else ""
    tests = "from pkg import work\ndef test_work(benchmark): benchmark(work)"
    work = "def work(): return sum(range({}))"
    project.write({"work.cpp": WORK, "pkg/__init__.py": work.format(20_000), "test_work.py": tests})
    project.recipe(HOST_COMMAND, f'{tools}[bench]\nsuite = "."').commit()
    project.write({"pkg/__init__.py": work.format(120_000)})
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = project("gate", "--base", "main", backend=backend, PYTHONPATH=str(project.path), PATH=path)
    assert (result.code, result.delta("runtime", "test_work.py::test_work")["verdict"]) == (1, "worse")
    assert "edits the suite" not in result.findings
