"""Each variant's own user, cache and temporary folders, and the names of tests that mention them."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from buildmatrix.worker.timing.isolation.user_folders import private_folders
from buildmatrix.worker.timing.names import Names


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "real"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "real/temp"))
    return tmp_path / "real"


def test_data_is_reachable_and_compiled_code_is_not(user, tmp_path):
    kept = [".cache/huggingface", ".local/lib", "data"]
    hidden = [".cache/mypkg", ".mypkg", ".triton", ".cache/torch_extensions", ".local/share/mypkg"]
    for name in [*kept, *hidden, "temp/rows", "temp/mypkg"]:
        (user / name).mkdir(parents=True)
    variables = private_folders(tmp_path / "a", ["mypkg"], {})
    assert [name for name in kept + hidden if Path(variables["HOME"], name).exists()] == kept
    assert [path.name for path in Path(variables["TMPDIR"]).iterdir()] == ["rows"]
    Path(variables["XDG_CACHE_HOME"], "new").touch()
    assert not (user / ".cache/new").exists()


def test_the_recipe_wins(user, tmp_path):
    assert set(private_folders(tmp_path / "a", [], {"HOME": "/x"})) == {"TMPDIR"}
    assert set(private_folders(tmp_path / "b", [], {"TMPDIR": "/x"})) == {"HOME", "XDG_CACHE_HOME"}


def test_names_hold_no_address_and_no_private_folder():
    root = "/scratch/suite"
    launch = SimpleNamespace(
        folder=root, rootdir=root, root=root, source=root, built_source="/built", artifacts=[], passed=[]
    )
    ids = ["t[<f at 0x7f12ab34cd56>]", "t[<f at 0x7f12ab34cd99>]", "t[0xdeadbeef]", "t[/scratch/user/data]"]
    assert Names(launch).of_tests(ids) == ["t[<f at ADDRESS>]", "t[<f at ADDRESS>]#2", "t[0xdeadbeef]", "t[$HOME/data]"]
