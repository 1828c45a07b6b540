"""Changes that the two recipes, or the two copies, would hide or make up if each were taken as it stands."""

import pytest
from both_sides import sides_of

from buildmatrix.execute.source import as_edit_of, take_snapshot


@pytest.mark.parametrize(
    ("old", "new", "measured"),
    [
        ("a.so", "*.so", [["a.so", "*.so"]] * 2),
        ("*.so", "a.so", [["*.so", "a.so"]] * 2),
        ("a.so", "dist/*.whl", [["a.so"], ["dist/*.whl"]]),
    ],
)
def test_each_side_is_measured_by_the_others_patterns_too(project, old, new, measured):
    project.recipe(None, f'artifacts = "{old}"').commit()
    sides = sides_of(project.recipe(None, f'artifacts = "{new}"'))
    assert [job.spec.artifacts for job in (sides.base_job, sides.head_job)] == measured


def test_only_what_head_edits_is_newer_whatever_its_name(project, tmp_path):
    def snapshot(name, files):
        return take_snapshot(project.write(files).path, tmp_path / name, project.path / "buildmatrix.toml", [])

    def newest(copy):
        times = {path.name: path.stat().st_mtime for path in copy.as_folder().iterdir()}
        return sorted(name for name, time in times.items() if time > min(times.values()))

    base = snapshot("base", {"a_generator.py": "1", "generated.cpp": "1", "z_grammar.y": "1"})
    assert as_edit_of(base, snapshot("same", {})).digest == base.digest
    plain = snapshot("head", {"a_generator.py": "2"})
    head = as_edit_of(base, plain)
    assert (newest(base), newest(head)) == ([], ["a_generator.py"])
    assert head.digest != plain.digest
