import errno
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from projects import in_process

from buildmatrix.errors import InputError, OutOfSpaceError
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.removal import remove_tree
from buildmatrix.execute.scratch import scratch_folder
from buildmatrix.execute.toolchains.stored_locks import stored_lock

NOBODY = 65534


@pytest.fixture
def disks(tmp_path, monkeypatch):
    """The cache and TMPDIR, each on a disk of its own, whose free bytes a test sets."""
    free = {}
    for variable in ("BUILDMATRIX_CACHE", "TMPDIR"):
        (tmp_path / variable).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / variable))
        free[variable] = 10**11

    def statvfs(path):
        left = free[path.name]
        return SimpleNamespace(f_blocks=10**12, f_files=0, f_bfree=left, f_bavail=left, f_frsize=1)

    monkeypatch.setattr(os, "statvfs", statvfs)
    return free


@pytest.mark.parametrize("full", ["BUILDMATRIX_CACHE", "TMPDIR"])
class TestAFullDiskIsNamed:
    @pytest.mark.parametrize("free", [0, 240_000])
    def test_before_any_work(self, disks, project, tmp_path, full, free):
        disks[full] = free
        result = in_process("run", "--backend", "local", cwd=project.host().path)
        assert (result.code, f"{tmp_path / full}: the disk is out of space" in result.err) == (4, True)

    def test_in_place_of_the_error_that_it_causes(self, disks, full):
        with pytest.raises(OutOfSpaceError, match=f"/{full}: "), scratch_folder(Cache()):
            disks[full] = 0
            raise InputError("git cannot read the commit")

    def test_though_the_compiler_has_deleted_what_it_wrote(self, disks, full):
        disks[full] = 5 << 20
        with pytest.raises(OutOfSpaceError, match=f"/{full}: "), scratch_folder(Cache()):
            raise OSError(errno.ENOSPC, "", str(Cache().root))


def test_with_room_an_error_stays_itself(disks):
    with pytest.raises(InputError), scratch_folder(Cache()):
        raise InputError("the recipe is wrong")


def test_read_only_folders_are_removed_for_a_user_who_is_not_root():
    is_root = os.geteuid() == 0
    try:
        if is_root:
            os.seteuid(NOBODY)
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            home, outside = Path(folder, "home"), Path(folder, "outside")
            (home / "locked/inner").mkdir(parents=True)
            (home / "locked/inner/file").touch()
            outside.mkdir(0o500)
            (home / "locked/link").symlink_to(outside)
            (home / "locked/inner").chmod(0o555)
            (home / "locked").chmod(0)
            remove_tree(home)
            assert (home.exists(), outside.stat().st_mode & 0o777) == (False, 0o500)
    finally:
        if is_root:
            os.seteuid(0)


@pytest.mark.parametrize("damage", ["", "[]", '[{"name": "cu', "7"])
def test_a_damaged_lock_is_resolved_again(damage):
    (Cache().folder("locks") / "tool.json").write_text(damage)
    assert stored_lock(Cache(), "tool", "a tool", lambda: [{"name": "first"}]) == [{"name": "first"}]
    assert stored_lock(Cache(), "tool", "a tool", lambda: [{"name": "second"}]) == [{"name": "first"}]
