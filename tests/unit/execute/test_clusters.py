"""What is different on a cluster: its disks, its logs, and its GPUs as Docker sees them."""

import errno
import fcntl
import os
import shutil
from types import SimpleNamespace

import pytest

from buildmatrix.execute.backends.docker.backend import DockerBackend
from buildmatrix.execute.distributed.slurm import FOLDER, Cluster
from buildmatrix.execute.locking import Locks
from buildmatrix.matrix.recipe import Slurm
from buildmatrix.worker import gpu


def test_locks_are_opened_as_nfs_needs(tmp_path, monkeypatch):
    taken = []

    def flock_on_nfs(descriptor, mode):
        if mode & fcntl.LOCK_EX and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        taken.append(mode)

    monkeypatch.setattr(fcntl, "flock", flock_on_nfs)
    for _new_and_then_there in range(2):
        with Locks(tmp_path).timing(None):
            pass
    assert len(taken) == 4  # the queue's and the machine's, twice


@pytest.mark.parametrize("start", ["slurmstepd: ", "slurmstepd-node1: ", "[2026-01-01T10:00:00.123] "])
def test_a_time_limit_is_read_from_the_log_of_any_slurm(tmp_path, start):
    (tmp_path / FOLDER).mkdir()
    said = "JOB 7 ON node1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT"
    (tmp_path / FOLDER / "7_0_log.out").write_text(f"{start}error: *** {said} ***\nkernel.cu: error: stopped\n")
    assert f"({said};" in Cluster(tmp_path, Slurm())._last_words("7")


def test_a_container_is_given_the_jobs_gpu_by_uuid(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")  # inside the job's cgroup, which the engine is outside of
    monkeypatch.setattr(gpu, "visible_gpus", lambda: [SimpleNamespace(uuid="GPU-third")])
    monkeypatch.setattr(shutil, "which", lambda name: name)
    backend = DockerBackend.__new__(DockerBackend)
    backend._engine = SimpleNamespace(is_on_this_machine=True)
    assert backend._gpus == ["GPU-third"]
