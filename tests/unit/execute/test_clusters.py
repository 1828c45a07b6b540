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
from buildmatrix.worker.protocol import CudaAnswer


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


def docker_backend(monkeypatch, visible, answer=None):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(gpu, "ask_cuda", lambda request: answer)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    backend = DockerBackend.__new__(DockerBackend)
    api = SimpleNamespace(info=lambda: {"Runtimes": ["nvidia"]})
    backend._engine = SimpleNamespace(is_on_this_machine=bool(answer), api=api)
    return backend


def test_a_container_is_given_the_jobs_gpus_by_uuid_and_in_order(monkeypatch):
    # The numbers are those inside the job's cgroup, which the engine is outside of.
    backend = docker_backend(
        monkeypatch, "1,0", CudaAnswer([SimpleNamespace(uuid=name) for name in ("GPU-d", "GPU-b")])
    )
    assert (backend._gpus, backend._gpu_variables["CUDA_VISIBLE_DEVICES"]) == (["GPU-d", "GPU-b"], "GPU-d,GPU-b")


def test_a_remote_engines_gpus_keep_their_order(monkeypatch):
    backend = docker_backend(monkeypatch, "10,1,3")
    assert backend._gpu_variables == {"CUDA_VISIBLE_DEVICES": "2,0,1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def test_a_container_that_gets_no_gpu_is_told_why(monkeypatch):
    backend = docker_backend(monkeypatch, "0", CudaAnswer([], "exit code 127"))
    assert (backend.ask_cuda(None).problem, backend._gpu_variables) == (
        "exit code 127",
        {gpu.PROBLEM_OUTSIDE: "exit code 127"},
    )
