"""Each side is built by its own recipe, from its own source and its own dependencies."""

import os
from pathlib import Path

import pytest
from both_sides import opened_sides, sides_of

from buildmatrix.errors import InputError
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.requirements import is_direct, local_requirement
from buildmatrix.execute.toolchains.conda import CondaPackages
from buildmatrix.execute.toolchains.pip import Package, PipPackages

LIMIT = '\n[gate]\nmax_size = "1 kB"\n'


def has_limit(sides):
    return any(budget.metric == "max_size" for budget in sides.manifest.budgets)


def environment_key(job):
    return PipPackages(Cache(), CondaPackages(Cache()), job)._key


def test_a_suite_around_the_source_hides_no_change(project):
    project.recipe("make", 'source = "ext"\n[bench]\nsuite = "."')
    project.write({"ext/setup.py": "1", "test_a.py": "def test_a(): pass"}).commit()
    sides = sides_of(project.write({"ext/setup.py": "2"}))
    assert sides.base_job.identity != sides.head_job.identity


def test_a_moved_recipe_and_source_keep_the_bases_budgets(project):
    project.recipe("make", 'source = "old"' + LIMIT).write({"old/a": "1"}).commit()
    (project.path / "old").rename(project.path / "new")
    (project.path / "buildmatrix.toml").unlink()
    project.write({"ci/gate.toml": 'schema = 1\n[project]\ncommand = "make"\nsource = "../new"', "new/a": "2"})
    sides = sides_of(project, recipe="ci/gate.toml")
    assert (sides.base, sides.head, has_limit(sides)) == ({"a": "1"}, {"a": "2"}, True)
    assert "moves the recipe" in sides.notes


def test_a_second_recipe_names_the_one_that_does_not_apply(project):
    project.recipe("make", LIMIT).commit()
    sides = sides_of(project.write({"lax.toml": 'schema = 1\n[project]\ncommand = "make"'}), recipe="lax.toml")
    assert sides.are_alike
    assert "those at buildmatrix.toml do not apply" in sides.notes


def test_heads_recipe_finds_the_bases_source_and_dependency(project):
    project.write({"buildmatrix.toml": "not toml", "old/a": "1", "dep/code": "old"}).commit()
    (project.path / "old").rename(project.path / "new")
    project.recipe("make", 'source = "new"\n[environment]\npip = ["./dep", "./later"]')
    with opened_sides(project.write({"dep/code": "new", "later/code": ""}), project.commit() + "~1") as sides:
        (dependency,) = sides.base_job.environment.pip
        assert (sides.base, Path(dependency, "code").read_text()) == ({"a": "1"}, "old")
        assert all(words in sides.notes for words in ("cannot be used", "moves the source", "has no ./later"))


def test_each_side_has_a_private_copy_of_its_own_dependencies(project, tmp_path):
    (tmp_path / "ca.pem").write_text("outside")
    environment = f'pip = ["./dep[x]", "w @ file:{project.path}/w-1.whl"]\ntemplate = "t"\nca_bundle = "../ca.pem"'
    project.recipe("make", f'source = "ext"\n[environment]\n{environment}')
    project.write({"ext/a": "", "dep/code": "old", "w-1.whl": "old", "t": "old"}).commit()
    os.utime(project.path / "w-1.whl", (1, 1))
    same = sides_of(project)
    assert environment_key(same.base_job) == environment_key(same.head_job)

    with opened_sides(project.write({"dep/code": "new", "w-1.whl": "new", "t": "new"})) as sides:
        for job, content in ((sides.base_job, "old"), (sides.head_job, "new")):
            folder, wheel = (Path(local_requirement(text).path) for text in job.environment.pip)
            files = folder / "code", wheel, Path(job.environment.template)
            assert [file.read_text() for file in files] == [content] * 3
            assert not folder.is_relative_to(project.path)
            assert job.environment.ca_bundle == str(tmp_path / "ca.pem")
        assert environment_key(sides.head_job) != environment_key(sides.base_job) == environment_key(same.base_job)
        assert sides.manifest.fingerprint != same.manifest.fingerprint


@pytest.mark.parametrize("setting", ['env = {{ A = "/usr:{}/include" }}', 'args = ["-I{}/include"]'])
def test_an_absolute_path_to_tracked_files_is_refused_until_it_is_mended(project, setting):
    project.recipe(None, setting.format(project.path) + LIMIT).write({"include/a": ""}).commit()
    with pytest.raises(InputError, match="both sides would read one copy"):
        sides_of(project)
    sides = sides_of(project.recipe(None, setting.format(project.path / "untracked")))
    assert sides.base_job.spec == sides.head_job.spec
    assert has_limit(sides)


def test_a_source_that_no_commit_holds_is_refused(project, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    project.recipe("make", 'source = "../elsewhere"').write({".gitignore": "made", "made/a": ""}).commit()
    for source, cause in (("../elsewhere", "not in a git"), (".", "outside the repository"), ("made", "git ignores")):
        with pytest.raises(InputError, match=cause):
            sides_of(project.recipe("make", f'source = "{source}"'))


@pytest.mark.parametrize(
    ("typed", "path", "for_pip"),
    [
        (".", ".", "/a b"),
        ("libs/dep[x,y]", "libs/dep", "/a b[x,y]"),
        ("dep-1.zip ; os_name == 'posix'", "dep-1.zip", "/a b ; os_name == 'posix'"),
        ("dep[x] @ file:../dep", "../dep", "dep[x] @ file:///a%20b"),
        ("dep@./dep", "./dep", "dep @ file:///a%20b"),
        ("file:///c%20d#subdirectory=py", "/c d", "file:///a%20b#subdirectory=py"),
    ],
)
def test_local_requirements(typed, path, for_pip):
    requirement = local_requirement(typed)
    assert (requirement.path, requirement.at(Path("/a b")), is_direct(typed)) == (path, for_pip, True)


@pytest.mark.parametrize("typed", ["einops[x]>=0.8", "a @ https://host.invalid/a.whl", "git+ssh://git@host.invalid/a"])
def test_other_requirements_are_not_local(typed):
    assert local_requirement(typed) is None


def test_a_changed_dependency_leaves_the_other_packages_at_their_versions(project, monkeypatch):
    newest = iter(["1.0", "2.0"])

    def resolve(self, *constraints):
        version = Path(constraints[1]).read_text().removeprefix("numpy==").strip() if constraints else next(newest)
        return [Package("numpy", version, False, None), Package("dep", "1", True, None)]

    monkeypatch.setattr(PipPackages, "_resolve", resolve)
    project.recipe("make", '[environment]\npip = ["./dep"]').write({"dep/code": "old"}).commit()
    sides = sides_of(project.write({"dep/code": "new"}))
    base, head = (PipPackages(Cache(), CondaPackages(Cache()), job) for job in (sides.base_job, sides.head_job))
    assert base.pins() == head.pins() == "numpy==1.0\ndep==1\n"
    assert base.identity() != head.identity()
