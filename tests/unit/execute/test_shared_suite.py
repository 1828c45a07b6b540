"""Which files the variants share, and which pytest settings they run with."""

import shutil
import tomllib

import pytest
from projects import RELEASE

from buildmatrix.errors import InputError
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.distributed.handover import Handover
from buildmatrix.execute.timing.suites.suite import Layout, base_suite_of, suite_of
from buildmatrix.matrix.recipe_file import load_recipe
from buildmatrix.results.folder import RunFolder
from buildmatrix.worker.protocol import PYTEST_SETTINGS


def recipe(project, files, suite, source=".", rest=""):
    project.write(files).recipe("true", f'source = "{source}"\n[bench]\nsuite = "{suite}"\n{rest}')
    (project.path / "unique.txt").unlink(missing_ok=True)
    return load_recipe(project.path / "buildmatrix.toml")


@pytest.mark.parametrize(
    ("suite", "source", "shared", "own"),
    [
        (".", ".", "test_a.py conftest.py tests/test_b.py tests/helper.py", "work.py pkg/core.py pkg/testing/a.py"),
        ("s", ".", "s/test_a.py s/helper.py s/data.txt conftest.py", "work.py other/conftest.py"),
        ("pkg", ".", "pkg/test_a.py", "pkg/__init__.py pkg/core.py"),
        ("src", ".", "src/test_a.py", "src/work.py"),
        ("pkg/benchmarks", ".", "pkg/benchmarks/__init__.py pkg/benchmarks/a.py pkg/conftest.py", "pkg/__init__.py"),
        (".", "ext", "test_a.py helper.py ext/test_b.py", "ext/setup.py ext/work.py"),
        ("bench", "ext", "bench/test_a.py conftest.py", "ext/work.py README.md"),
        ("test_a.py", ".", "test_a.py conftest.py", "work.py test_b.py"),
    ],
)
def test_project_code_is_never_shared(project, suite, source, shared, own):
    file = recipe(project, dict.fromkeys(f"{shared} {own}".split(), "import work"), suite, source)
    assert set(suite_of(file).files) == set(shared.split())


def test_a_single_file_brings_what_it_imports_and_names(project):
    files = {"b/test_a.py": "import one; open('data/x')", "b/one.py": "from two import x", "b/two.py": ""}
    file = recipe(project, files | {"b/data/x": "", "b/test_other.py": ""}, "b/test_a.py")
    assert set(suite_of(file).files) == {*files, "b/data/x"}


def test_a_conftest_beside_the_source_brings_its_helper_and_no_package(project):
    shared = {"conftest.py": "import helper, pkg", "helper.py": "", "bench/test_a.py": ""}
    file = recipe(project, shared | {"pkg/__init__.py": "", "ext/work.py": ""}, "bench", "ext")
    assert set(suite_of(file).files) == set(shared)


@pytest.mark.parametrize("requirement", ["./dep", "./dep[fast]", "dep @ file:dep", "./dep ; os_name == 'posix'"])
def test_a_link_to_project_code_and_a_dependency_are_not_shared(project, requirement):
    files = {"ext/work.py": "", "test_a.py": "", "dep/dep.py": ""}
    file = recipe(project, files, ".", "ext", f'[environment]\npip = ["{requirement}"]')
    (project.path / "work.py").symlink_to("ext/work.py")
    assert list(suite_of(file).files) == ["test_a.py"]


@pytest.mark.parametrize(
    ("name", "text", "is_edit"),
    [
        ("work.py", "slow", False),
        ("pyproject.toml", "[project]\nversion = '2'\n[tool.pytest.ini_options]\naddopts = '-ra'", False),
        ("pyproject.toml", "[tool.pytest.ini_options]\npython_functions = 'time_'", True),
        ("conftest.py", "edited", True),
        ("tests/helper.py", "edited", True),
        ("test_new.py", "", True),
    ],
)
def test_two_suites_differ_only_if_what_is_shared_does(project, tmp_path, name, text, is_edit):
    files = {"work.py": "", "tests/test_a.py": "", "tests/helper.py": "", "conftest.py": ""}
    head = recipe(project, files | {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-q'"}, ".")
    base = load_recipe(shutil.copytree(project.path, tmp_path / "tree") / "buildmatrix.toml")
    project.write({name: text})
    assert (base_suite_of(base, base.source, head).files != suite_of(head).files) == is_edit
    assert base_suite_of(base, base.source, head).checkout.top == project.path


@pytest.mark.parametrize(
    ("name", "section"), [("pytest.ini", "pytest"), ("tox.ini", "pytest"), ("setup.cfg", "tool:pytest")]
)
def test_settings_keep_their_meaning_and_lose_what_would_hide_or_disturb_a_benchmark(project, name, section):
    options = "-n 4 --cov=x -xq -m 'not slow' --size 7 --benchmark-skip -p no:benchmark --import-mode=importlib"
    files = {
        name: f"[{section}]\naddopts = {options}\npython_files = time_*.py\nrequired_plugins = x\npythonpath = lib",
        "conftest.py": "def pytest_addoption(parser): parser.addoption('-Z', '--size')",
        "time_a.py": "",
    }
    suite = suite_of(recipe(project, files, "."))
    assert "time_a.py" in suite.files
    assert tomllib.loads(suite.files[PYTEST_SETTINGS].decode())["tool"]["pytest"]["ini_options"] == {
        "addopts": ["--size", "7", "--import-mode=importlib"],
        "python_files": ["test_*.py", "*_test.py", "bench_*.py", "time_*.py"],
        "pythonpath": "lib",
    }


def test_unreadable_settings_are_named(project):
    with pytest.raises(InputError, match=r"pyproject\.toml: pytest's settings cannot be read"):
        suite_of(recipe(project, {"pyproject.toml": "[tool", "test_a.py": ""}, "."))


def test_a_stored_suite_keeps_its_layout_and_not_the_checkout(project, tmp_path):
    suite = suite_of(recipe(project, {"ext/work.py": "", "bench/test_a.py": ""}, "bench", "ext"))
    handover = Handover(RunFolder(project.out), Cache(), tmp_path)
    handover.write({}, suite)
    assert handover.suite().layout == Layout(source="ext", rootdir=".", start=".", whole=["bench"])
    assert str(tmp_path) not in (project.out / "handover/suite.json").read_text()
    assert Handover(RunFolder(RELEASE / "shard-1"), Cache(), tmp_path).suite().layout == Layout()
