"""Changes that the two recipes, or the two copies, would hide or make up if each were taken as it stands."""

import pytest
from projects import Project

from buildmatrix.execute.experiments.like_for_like import like_for_like
from buildmatrix.execute.source import as_edit_of, take_snapshot
from buildmatrix.matrix.recipe_file import load_recipe


@pytest.fixture
def adjusted(tmp_path):
    def adjust(*sides):
        files = []
        for name, settings in zip(("base", "head"), sides, strict=True):
            project = Project(tmp_path / name).recipe(None, settings)
            files.append(load_recipe(project.path / "buildmatrix.toml"))
        return [file.recipe.project for file in like_for_like(*files, [])]

    return adjust


@pytest.mark.parametrize(
    ("old", "new", "measured"),
    [
        ("a.so", "*.so", [["a.so", "*.so"]] * 2),
        ("*.so", "a.so", [["*.so", "a.so"]] * 2),
        ("a.so", "dist/*.whl", [["a.so"], ["dist/*.whl"]]),
    ],
)
def test_each_side_is_measured_by_the_others_patterns_too(adjusted, old, new, measured):
    sides = adjusted(f'artifacts = "{old}"', f'artifacts = "{new}"')
    assert [side.artifacts for side in sides] == measured


def test_only_what_head_edits_is_newer_whatever_its_name(project, tmp_path):
    def snapshot(name, files):
        return take_snapshot(project.write(files).path, tmp_path / name, project.path / "buildmatrix.toml", [])

    def newest(copy):
        times = {path.name: path.stat().st_mtime for path in copy.path.iterdir()}
        return sorted(name for name, time in times.items() if time > min(times.values()))

    base = snapshot("base", {"a_generator.py": "1", "generated.cpp": "1", "z_grammar.y": "1"})
    assert as_edit_of(base, snapshot("same", {})).digest == base.digest
    plain = snapshot("head", {"a_generator.py": "2"})
    head = as_edit_of(base, plain)
    assert (newest(base), newest(head)) == ([], ["a_generator.py"])
    assert head.digest != plain.digest
