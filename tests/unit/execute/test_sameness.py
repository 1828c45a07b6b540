"""Which changes are known not to reach a build, or a suite."""

import json
from dataclasses import asdict
from types import SimpleNamespace

import pytest
from projects import SUITE

from buildmatrix.execute.cache import Cache
from buildmatrix.execute.experiments.experiment import matrix_experiment
from buildmatrix.execute.experiments.sameness import Change
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.planning import load_plan
from buildmatrix.worker.build_result import Footprint
from buildmatrix.worker.spec import Home


@pytest.fixture
def change(project, tmp_path):
    """Return the change that writes some files, given what the base has besides its source and its suite."""

    def experiment(name):
        (tmp_path / name).mkdir()
        workspace = Workspace(Cache(), tmp_path / name, SimpleNamespace(name="local"), None, project.out)
        return matrix_experiment(workspace, load_plan(str(project.path)), "buildmatrix run")

    def make(edits, base_files=None, command=None):
        if command:
            project.host(f"[bench]\ncommand = '{command}'")
        else:
            project.host(suite=SUITE)
        project.write({"README.md": ""} | (base_files or {}))
        base = experiment("base")
        project.write(edits)
        return Change(base.jobs["default"], experiment("head").jobs["default"], base.suite)

    return make


@pytest.fixture
def home(tmp_path):
    def make(name="home", touched=("work.cpp",), listed=(), digest="same", library=b"code"):
        home = Home(tmp_path / name)
        (home.out / "artifacts").mkdir(parents=True)
        (home.out / "artifacts/libwork.so").write_bytes(library)
        footprint = Footprint(
            touched=touched and list(touched), opened=[], listed=list(listed), written={"libwork.so": digest}
        )
        home.footprint.write_text(json.dumps(asdict(footprint)))
        return home.root

    return make


@pytest.mark.parametrize("name", ["README.md", "docs/guide/use.rst", "LICENSE", ".github/workflows/ci.yml"])
def test_a_document_reaches_neither(change, home, name):
    edit = change({name: "new"})
    assert edit.may_be_beside_the_build
    assert edit.is_beside_the_build(home("a"))
    assert edit.is_beside_the_suite(home("b"), home("c"))


@pytest.mark.parametrize("name", ["ops.py", "table.json", "data/prompt.md", "notes.txt", "docs/conf.py", "unread.cuh"])
def test_any_other_file_may_reach_both(change, home, name):
    edit = change({name: "new"})
    assert not edit.may_be_beside_the_build
    assert not edit.is_beside_the_suite(home("a"), home("b"))


@pytest.mark.parametrize(
    ("name", "footprint"),
    [("README.md", {"touched": ["README.md"]}), ("README.md", {"touched": None}), ("NEW.md", {"listed": ["."]})],
    ids=["read", "out of sight", "listed"],
)
def test_a_document_that_the_build_may_have_seen_means_a_build(change, home, name, footprint):
    assert not change({name: "new"}).is_beside_the_build(home(**footprint))


@pytest.mark.parametrize(
    "base_files",
    [
        {"ops.py": "open('README.md')"},
        {"ops.py": "Path(__file__).with_suffix('.md')"},
        {"run.sh": "wc <README.md"},
        {"suite/conftest.py": "Path().rglob('*')"},
        {"work.cpp": 'auto text = std::ifstream("README.md");'},
        {"work.cpp": 'for (auto entry : std::filesystem::directory_iterator(".")) {}'},
    ],
)
def test_a_document_that_code_may_read_is_data(change, home, base_files):
    assert not change({"README.md": "new"}, base_files).is_beside_the_suite(home("a"), home("b"))


def test_a_document_that_a_library_names_is_data(change, home):
    assert not change({"README.md": "new"}).is_beside_the_suite(home("a"), home("b", library=b"./README.md\0"))


def test_cxx_that_compiles_to_the_same_files_does_not_reach_the_suite(change, home):
    edit = change({"work.cpp": "// A comment"})
    assert edit.is_beside_the_suite(home("a"), home("b"))
    assert not edit.is_beside_the_suite(home("c"), home("d", digest="other"))
    assert not edit.is_beside_the_suite(home("e"), home("f", library=b"libnvrtc.so"))


def test_cxx_may_reach_a_project_that_compiles_as_it_runs(change, home):
    edit = change({"work.cpp": "// A comment"}, {"ops.py": "from torch.utils import cpp_extension"})
    assert not edit.is_beside_the_suite(home("a"), home("b"))


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("g++ -O2 bench.cpp -o bench && ./bench", {}),
        ("make bench", {}),
        ("cmake --build build --target bench", {}),
        ("cat README* | ./app", {}),
        ("bash run.sh", {"run.sh": "grep -r word . | ./app"}),
        ("bash run.sh", {"run.sh": "tools/prepare", "tools/prepare": "#!/bin/sh\n${CXX} bench.cpp"}),
    ],
)
@pytest.mark.parametrize("name", ["README.md", "work.cpp"])
def test_a_command_that_builds_or_searches_may_read_anything(change, home, command, files, name):
    assert not change({name: "// new"}, files, command).is_beside_the_suite(home("a"), home("b"))


@pytest.mark.parametrize("name", ["README.md", "work.cpp"])
def test_a_command_that_only_runs_what_was_built_is_not_reached(change, home, name):
    files = {"run.sh": '#!/bin/sh\n# make it quick\n./app "$*" >"$BUILDMATRIX_RESULTS"', "build.sh": "make -j all"}
    assert change({name: "// new"}, files, "bash run.sh").is_beside_the_suite(home("a"), home("b"))


def test_cxx_may_reach_python_that_starts_a_compiler(change, home):
    edit = change({"work.cpp": "// A comment"}, {"ops.py": "subprocess.run(['g++', *files])"})
    assert not edit.is_beside_the_suite(home("a"), home("b"))
