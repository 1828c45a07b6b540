"""Project code that lies among the suite's files, and helpers that lie apart from them."""

import shutil

import pytest

from buildmatrix.execute.timing.suites.suite import base_suite_of, edited_shared_code, suite_of
from buildmatrix.matrix.recipe_file import load_recipe


def recipe(project, files, suite, source="."):
    project.write(files).recipe("true", f'source = "{source}"\n[bench]\nsuite = "{suite}"\n')
    return load_recipe(project.path / "buildmatrix.toml")


@pytest.mark.parametrize(
    ("test", "text", "other"),
    [
        ("ops/test_a.py", "import api", {"api.py": "from ops import norm"}),
        ("ops/test_norm.py", "import norm", {}),
        ("ops/norm_test.py", "import norm", {}),
        ("ops/test_a.py", "import norm", {"ops/kernel.cu": ""}),
    ],
)
def test_a_folder_without_init_may_hold_project_code(project, test, text, other):
    assert list(suite_of(recipe(project, {test: text, "ops/norm.py": "", **other}, "ops")).files) == [test]


def test_helpers_from_the_tests_folder_are_shared_and_project_code_is_not(project):
    shared = {
        "benchmarks/test_a.py": "from tests.utils import N; import pkg.testing, tests.link",
        "tests/__init__.py": "",
        "tests/utils.py": "from . import sizes; open('shapes.json')",
        "tests/sizes.py": "import pkg",
        "tests/shapes.json": "",
    }
    own = {"tests/test_unit.py": "", "pkg/__init__.py": "", "pkg/testing.py": ""}
    file = recipe(project, shared | own, "benchmarks")
    (project.path / "tests/link.py").symlink_to("../pkg/testing.py")
    assert set(suite_of(file).files) == set(shared)


def test_an_edit_of_possible_code_outside_the_source_is_found(project, tmp_path):
    code = ["flat.py", "pkg/core.py", "pkg/table.json", "space/norm.py"]
    rest = ["conftest.py", "test_a.py", "tests/helper.py", "ext/work.py"]
    files = dict.fromkeys([*code, *rest, "pkg/__init__.py"], "import space.norm")
    head = recipe(project, files, ".", "ext")
    tree = shutil.copytree(project.path, tmp_path / "tree")
    suite = base_suite_of(load_recipe(tree / "buildmatrix.toml"), tree, head)
    assert edited_shared_code(suite, tree, project.path) == []
    project.write(dict.fromkeys([*code, *rest], "edited"))
    assert edited_shared_code(suite, tree, project.path) == code


def test_a_module_that_only_the_tests_import_by_its_path_is_shared_and_may_be_code(project):
    suite = suite_of(recipe(project, {"speed/test_a.py": "from speed.sizes import N", "speed/sizes.py": ""}, "speed"))
    assert (sorted(suite.files), suite.possible_code) == (["speed/sizes.py", "speed/test_a.py"], ["speed/sizes.py"])
