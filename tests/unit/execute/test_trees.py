"""The base's files and head's differ by the change, and by nothing else."""

import errno
import hashlib
import os
import shutil
import subprocess
import tempfile
import time

import pytest
from both_sides import clone, contents, sides_of
from projects import Project

from buildmatrix.errors import InputError
from buildmatrix.execute import git, source
from buildmatrix.execute.source import differing_files, take_snapshot
from buildmatrix.execute.trees import hashes
from buildmatrix.execute.trees.copying import copy_exactly
from buildmatrix.execute.trees.export import export_commit
from buildmatrix.execute.trees.listing import list_files


@pytest.mark.parametrize("ignored", ["", ".ci/"])
def test_our_own_folders_may_be_in_the_checkout(project, monkeypatch, ignored):
    project.recipe("make").write({"work": "1", ".gitignore": ignored}).commit()
    project.write({"work": "1234", ".ci/tmp/leftover": ""}).out = project.path / ".ci/out"
    monkeypatch.setenv("BUILDMATRIX_CACHE", str(project.path / ".ci/cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(project.path / ".ci/tmp"))
    sides = sides_of(project)
    assert (sides.base, sides.head) == ({"work": "1", ".gitignore": ignored}, {"work": "1234", ".gitignore": ignored})


def test_all_that_is_tracked_is_on_both_sides_and_no_untracked_credential(project):
    names = [".env", "pip.conf", "x.egg-info/a", "env/pyvenv.cfg", "build/lib.x/a", "ignored", 'a "b"\n\xe9*', "-x"]
    project.recipe("make").write(dict.fromkeys([*names, ".netrc"], "1"))
    project.write({".gitattributes": "pip.conf export-ignore"}).commit()
    project.write({".gitignore": "ignored"}).commit()
    project.write(dict.fromkeys(["sub/.env", "sub/pip.conf", "env/secret"], "secret"))
    sides = sides_of(project)
    assert sides.are_alike
    assert set(sides.head) == {*names, ".gitattributes", ".gitignore"}


def test_an_export_inside_an_ignored_folder_is_listed_like_the_checkout(project):
    commit = project.write({".gitignore": "cache", "suite/.env": "", "suite/test_a.py": ""}).commit()
    tree = export_commit(project.path, commit, project.path / "cache").tree
    assert list_files(tree / "suite") == list_files(project.path / "suite") == [".env", "test_a.py"]


def test_links_lead_to_each_sides_own_files_or_to_the_same_outside(project, tmp_path):
    Project(tmp_path / "outside").write({"file": "shared", ".env": "secret"})
    project.recipe("make", 'source = "ext"').write({"ext/own": "", "common/a": "old", ".gitignore": "fetched"})
    project.write({"fetched": "download"})
    links = {"out": "../../outside/file", "folder": tmp_path / "outside", "secret": "../../outside/.env",
             "near": "../common/a", "absolute": project.path / "common", "back": "../ext/own", "up": "../..",
             "ignored": "../fetched", "dangling": "nowhere", "loop": "loop"}  # fmt: skip
    for name, target in links.items():
        (project.path / "ext" / name).symlink_to(target)
    project.commit()
    sides = sides_of(project.write({"common/a": "new"}))
    shared = {"own": "", "out": "shared", "folder/file": "shared", "back": "-> own", "ignored": "download",
              "dangling": "-> nowhere", "loop": "-> loop"}  # fmt: skip
    assert sides.base == {**shared, "near": "old", "absolute/a": "old"}
    assert sides.head == {**shared, "near": "new", "absolute/a": "new"}


def test_filters_line_endings_and_modes_follow_the_checkout(project):
    project.recipe("make").write({"text": "a\n", "id": "$Id$", "run": "", "hidden": "1", ".gitattributes": "id ident"})
    (project.path / "run").chmod(0o755)
    project.commit()
    project.git("config", "core.autocrlf", "true")
    project.git("config", "core.fileMode", "false")
    (project.path / "run").chmod(0o644)
    (project.path / "text").chmod(0o755)
    project.git("update-index", "--assume-unchanged", "hidden")
    assert sides_of(project).are_alike
    sides = sides_of(project.write({"hidden": "2"}))
    assert (sides.base["hidden"], sides.head["hidden"]) == ("1", "2")


def test_a_sparse_worktree_lacks_the_same_files_on_both_sides(project, tmp_path):
    project.recipe("make").write({"src/a": "", "docs/b": ""}).commit()
    project.git("worktree", "add", "--quiet", "--detach", str(tmp_path / "linked"))
    linked = Project(tmp_path / "linked")
    linked.git("sparse-checkout", "set", "src")
    sides = sides_of(linked)
    assert sides.base == sides.head == {"src/a": ""}
    assert "sparse checkout leaves out: docs/b" in sides.notes


def pointer(content):
    digest = hashlib.sha256(content.encode()).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(content)}\n"


@pytest.fixture
def in_lfs(project):
    files = {"same": pointer("same"), "edited": pointer("old"), ".gitattributes": "same filter=lfs\nedited filter=lfs"}
    project.recipe("make").write(files).commit()
    return project


def test_lfs_pointers_stay_pointers_whatever_the_filter_would_do(in_lfs):
    in_lfs.git("config", "filter.lfs.smudge", "echo content")
    sides = sides_of(in_lfs)
    assert sides.are_alike
    assert "Git LFS pointers" in sides.notes


def test_lfs_content_is_on_both_sides_or_the_file_is_named(in_lfs):
    in_lfs.write({"same": "same", "edited": "new"})
    with pytest.raises(InputError, match=r"edited: is in Git LFS.*git lfs fetch"):
        sides_of(in_lfs)
    in_lfs.git("config", "filter.lfs.smudge", "printf old")
    base = sides_of(in_lfs).base
    assert (base["same"], base["edited"]) == ("same", "old")


@pytest.fixture
def library(project, tmp_path):
    """A repository that the project has as its submodule `vendor`."""
    library = Project(tmp_path / "library").write({"header": "old"})
    library.commit()
    project.recipe("make").commit()
    project.git("submodule", "--quiet", "add", library.path.as_uri(), "vendor")
    project.commit()
    return library


def test_a_submodule_that_is_bumped_moved_or_removed_is_on_the_base_as_it_was(project, library):
    vendor = Project(project.path / "vendor").write({"header": "new"})
    vendor.commit()
    project.git("add", "vendor")
    project.git("mv", "vendor", "moved")
    sides = sides_of(project)
    assert (sides.base["vendor/header"], sides.head["moved/header"]) == ("old", "new")
    project.git("rm", "--quiet", "--force", "moved")
    assert sides_of(project).base["vendor/header"] == "old"
    shutil.rmtree(project.path / ".git/modules")
    with pytest.raises(InputError, match=r"vendor: commit \w+ has this submodule"):
        sides_of(project)


def test_a_submodule_that_is_not_checked_out_is_on_neither_side(project, library):
    copy = clone(project)
    sides = sides_of(copy)
    assert sides.are_alike
    assert "not checked out: vendor" in sides.notes
    assert list_files(copy.path / "vendor") == []


def test_a_bump_that_is_not_checked_out_is_refused(project, library):
    project.git("update-index", "--cacheinfo", f"160000,{library.commit()},vendor")
    with pytest.raises(InputError, match="git submodule update"):
        sides_of(project)


def test_a_source_in_a_nested_submodule_is_compared_by_the_projects_commits(project, library, tmp_path):
    inner = Project(tmp_path / "inner").write({"deep": "old"})
    inner.commit()
    vendor = Project(project.path / "vendor")
    vendor.git("submodule", "--quiet", "add", inner.path.as_uri(), "inner")
    vendor.commit()
    base = project.recipe("make", 'source = "vendor"').commit()
    sides = sides_of(project.write({"vendor/inner/deep": "new"}))
    assert (sides.manifest.base_commit, sides.base["inner/deep"], sides.head["inner/deep"]) == (base, "old", "new")


def test_an_untracked_repository_is_heads_alone_and_named(project):
    project.recipe("make").commit()
    Project(project.path / "cloned").write({"a": ""}).commit()
    sides = sides_of(project)
    assert (sides.base, sides.head) == ({}, {"cloned/a": ""})
    assert "git does not track: cloned/" in sides.notes


def test_a_full_disk_is_named(project, tmp_path, monkeypatch):
    commit = project.write({"a": ""}).commit()
    snapshot = take_snapshot(project.path, tmp_path / "copy", project.path / "recipe", [])
    assert contents(snapshot.as_folder()) == {"a": ""}
    real_run = git.run

    def run(folder, *arguments, **env):
        failure = subprocess.CompletedProcess([], 128, b"", b"error: unable to write file a")
        return failure if "read-tree" in arguments else real_run(folder, *arguments, **env)

    def copyfile(origin, *_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", str(origin))

    monkeypatch.setattr(git, "run", run)
    monkeypatch.setattr(shutil, "copyfile", copyfile)
    full = tmp_path / "full"
    for write in (
        lambda: export_commit(project.path, commit, full),
        lambda: take_snapshot(project.path, full / "src", project.path / "recipe", []),
        lambda: copy_exactly(snapshot.as_folder(), full / "home"),
    ):
        with pytest.raises(OSError, match=str(full)) as raised:
            write()
        assert raised.value.errno == errno.ENOSPC


def test_only_what_git_cannot_vouch_for_is_read_and_copied(project, monkeypatch):
    files = {f"src/{number}.h": str(number) for number in range(20)}
    project.recipe("make").write(files | {"README.md": "old", "crlf": "a\n", ".gitattributes": "crlf eol=crlf"})
    time.sleep(0.02)  # or the files would be as new as git's index
    project.commit()
    read = []
    monkeypatch.setattr(source, "blob_hash", lambda path: read.append(path.name) or hashes.blob_hash(path))
    sides = sides_of(project.write({"README.md": "new"}))
    assert sorted(read) == ["README.md", "crlf", "crlf"]
    assert differing_files(sides.base_job.source, sides.head_job.source) == ["README.md"]
    assert sides.head == sides.base | {"README.md": "new"}
    assert sides.head_job.source.files["src/7.h"].content == project.git("hash-object", "src/7.h")


def test_an_edit_that_git_overlooks_is_seen_by_a_run_and_one_during_the_run_is_not(project, tmp_path):
    edited = project.write({"a": "old", "b": "old"}).path / "a"
    os.utime(edited, (1e9, 1e9))
    time.sleep(0.02)
    export = export_commit(project.path, project.commit(), tmp_path / "export")
    project.git("config", "core.trustctime", "false")
    project.write({"a": "new"})
    os.utime(edited, (1e9, 1e9))
    base = take_snapshot(export.tree, tmp_path / "base", tmp_path / "recipe", [])
    head = take_snapshot(project.path, tmp_path / "head", tmp_path / "recipe", [], like=base)
    project.write({"a": "late", "b": "late"})
    assert contents(head.as_folder()) == {"a": "new", "b": "old"}


@pytest.mark.parametrize("rule", ["eol=crlf", "ident"])
@pytest.mark.parametrize("is_added", [True, False])
def test_a_change_of_attributes_reaches_head_alone(project, rule, is_added):
    def check_out_with(attributes):
        project.write({".gitattributes": attributes})
        (project.path / "table").unlink()
        project.git("checkout", "--", "table")
        return (project.path / "table").read_bytes()

    rules = ["", f"table {rule}"][:: 1 if is_added else -1]
    project.recipe("make").write({"table": "$Id$\n"}).commit()
    before = check_out_with(rules[0])
    base = project.commit()
    assert check_out_with(rules[1]) != before
    assert (export_commit(project.path, base, project.path.parent / "export").tree / "table").read_bytes() == before
