"""Which commit a gate compares with."""

import pytest
from both_sides import clone, sides_of

from buildmatrix.errors import InputError
from buildmatrix.execute.trees import merge_base
from buildmatrix.execute.trees.merge_base import Base, find_base


@pytest.fixture
def fork(project):
    """The commit at which `topic`, which is checked out, left `main`. Both have moved since."""
    commit = project.recipe("make").write({"work": "at the fork"}).commit()
    project.write({"work": "on main"}).commit()
    project.git("switch", "--quiet", "--create", "topic", commit)
    project.write({"README": "1"}).commit()
    project.write({"README": "2"}).commit()
    return commit


def test_what_main_did_since_the_fork_is_on_neither_side(project, fork):
    project.git("switch", "--quiet", "--detach")
    sides = sides_of(project)
    assert sides.base["work"] == sides.head["work"] == "at the fork"
    assert sides.manifest.base_commit == fork
    assert f"{fork[:12]}, the merge-base of main and HEAD" in sides.notes
    assert find_base(project.path, fork) == Base(fork, [])


def test_a_shallow_clone_of_one_branch_is_deepened_and_its_refs_stay(project, fork):
    copy = clone(project, "--depth=1")
    copy.commit("Only in the clone")
    before = copy.git("for-each-ref"), (copy.path / ".git/index").read_bytes()
    assert find_base(copy.path, "origin/main").commit == fork
    assert (copy.git("for-each-ref"), (copy.path / ".git/index").read_bytes()) == before


def test_a_clone_that_stays_too_shallow_is_refused(project, fork, monkeypatch):
    monkeypatch.setattr(merge_base, "_DEEPENINGS", (1,))
    with pytest.raises(InputError, match="git fetch --unshallow"):
        find_base(clone(project, "--depth=1").path, "origin/main")


def test_a_merge_counts_while_in_progress_and_needs_no_history_once_made(project, fork):
    main = project.git("rev-parse", "main")
    project.git("merge", "--quiet", "--no-commit", "main")
    assert find_base(project.path, "main") == Base(main, [])
    project.commit()
    copy = clone(project, "--depth=1")
    assert find_base(copy.path, main) == Base(main, [])
    assert copy.git("rev-list", "--count", "HEAD") == "1"


def test_a_criss_cross_is_said(project, fork):
    tips = project.git("rev-parse", "main", "topic").split()
    project.git("merge", "--quiet", "--no-edit", "main")
    project.git("switch", "--quiet", "main")
    project.git("merge", "--quiet", "--no-edit", tips[1])
    base = find_base(project.path, "topic")
    assert base.commit in tips
    assert "2 merge-bases" in base.notes[-1]


def test_with_no_common_history_the_ref_itself_is_the_base(project):
    main = project.commit()
    project.git("checkout", "--quiet", "--orphan", "other")
    unborn = find_base(project.path, "main")
    project.commit("Unrelated")
    assert unborn == find_base(project.path, "main")
    assert unborn.commit == main
    assert "no commit in common" in unborn.notes[0]
