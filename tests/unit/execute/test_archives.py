import io
import os
import tarfile

import pytest

from buildmatrix.errors import InputError
from buildmatrix.execute.archives import pack, unpack


def test_modes_links_and_times_survive(tmp_path):
    (tmp_path / "in/bin").mkdir(parents=True)
    (tmp_path / "in/bin/run").touch(0o755)
    os.utime(tmp_path / "in/bin/run", (1e9, 1e9))
    (tmp_path / "in/link").symlink_to("bin/run")
    pack(tmp_path / "in", tmp_path / "a.tar.gz")
    unpack(tmp_path / "a.tar.gz", tmp_path / "out")
    link = tmp_path / "out/link"
    assert (os.readlink(link), link.stat().st_mode & 0o777, link.stat().st_mtime) == ("bin/run", 0o755, 1e9)


@pytest.mark.parametrize("name", ["../escaped", "up/escaped"])
def test_nothing_is_written_outside_the_folder(tmp_path, name):
    link = tarfile.TarInfo("up")
    link.type, link.linkname = tarfile.SYMTYPE, ".."
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar:
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(InputError, match="damaged"):
        unpack(tmp_path / "a.tar.gz", tmp_path / "out")
    assert not (tmp_path / "escaped").exists()
