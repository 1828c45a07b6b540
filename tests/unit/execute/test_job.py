"""From a recipe to what the worker is told."""

import subprocess

import pytest
from projects import in_process

from buildmatrix.execute.job import environment_of, make_job, snapshot_of
from buildmatrix.execute.planning import load_plan
from buildmatrix.execute.timing.suites.suite import suite_of


def first_job(project, folder):
    plan = load_plan(str(project.path))
    return make_job(plan.file, plan.baseline, snapshot_of(plan.file, folder))


@pytest.mark.parametrize(
    "word", ["{archs}", '"{archs}"', "'{archs}'", '""{archs}', '"$(echo {archs})"', "$(sh -c 'echo {archs}')"]
)
def test_a_list_is_one_word_of_a_command_however_it_is_quoted(project, tmp_path, word):
    project.recipe(f"echo {word} ${{archs}}", '[matrix.archs]\nwide = "8.0\N{FULLWIDTH SEMICOLON}9.0"')
    assert subprocess.getoutput(first_job(project, tmp_path / "copy").spec.command) == "8.0;9.0"


def test_a_new_tag_gives_the_version_and_forces_no_build(project, tmp_path):
    project.recipe("git describe --tags").commit()
    before = first_job(project, tmp_path / "before")
    project.git("tag", "v1.2.3")
    after = first_job(project, tmp_path / "after")
    assert (before.spec.git_tag, after.spec.git_tag, after.identity) == ("v0.0.0", "v1.2.3", before.identity)
    assert first_job(project.recipe("make"), tmp_path / "plain").spec.git_tag is None


def test_python_and_the_image_are_axes(project):
    project.recipe("make", '[matrix]\npython = ["3.11", "3.13"]\n[matrix.images]\nold = "a:1"\nnew = "a:2"')
    plan = load_plan(str(project.path))
    chosen = {v.id: environment_of(plan.file, v).model_dump(include={"python", "image"}) for v in plan.variants}
    assert list(chosen) == ["3.11-old", "3.11-new", "3.13-old", "3.13-new"]
    assert chosen["3.13-new"] == {"python": "3.13", "image": "a:2"}
    assert "needs Docker" in in_process("run", "--backend", "local", cwd=project.path).err


def test_a_renamed_target_is_given_its_new_name(project):
    project.recipe("make", '[matrix]\ncuda = "13.0"\narchs = "10.1"')
    assert 'write "11.0"' in load_plan(str(project.path)).variants[0].unsupported


@pytest.mark.parametrize("bench", ["timeout = 5", 'suite = "."\ncommand = "true"'])
def test_a_recipe_has_a_suite_or_a_command(project, bench):
    result = in_process("plan", cwd=project.recipe("make", f"[bench]\n{bench}").path)
    assert (result.code, "one of the two" in result.err) == (2, True)


@pytest.mark.parametrize("files", [{"suite/helper.py": "def test_a(): pass"}, {"suite/test_a.py": "x = 1"}])
def test_a_suite_with_no_tests_is_refused_before_anything_is_built(project, monkeypatch, tmp_path, files):
    monkeypatch.setenv("BUILDMATRIX_CACHE", str(tmp_path / "cache"))
    project.write(files).recipe("make", '[bench]\nsuite = "suite"')
    result = in_process("run", "--backend", "local", cwd=project.path)
    assert (result.code, "has no tests" in result.err, "Building" in result.err) == (2, True, False)


@pytest.mark.parametrize(("script", "is_shared"), [("benchmarks/run.py", True), ("runtime.py", False)])
def test_only_a_script_that_is_named_as_a_benchmark_is_shared(project, script, is_shared):
    project.write({script: ""}).recipe("make", f'[bench]\ncommand = "python3 {script}"')
    assert list(suite_of(load_plan(str(project.path)).file).files) == [script] * is_shared


def test_a_script_that_a_build_file_runs_may_be_the_one_to_ask_git(project, tmp_path):
    project.write({"Makefile": "V = $(shell sh ./v.sh)", "v.sh": "git describe"}).recipe("make")
    assert first_job(project, tmp_path / "copy").spec.git_tag == "v0.0.0"
