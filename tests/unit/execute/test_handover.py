"""Jobs stored in a run folder, and read back as another machine would."""

import shutil

import pytest
from projects import RELEASE, SUITE, WORK

from buildmatrix.errors import InputError
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.distributed.handover import Handover
from buildmatrix.execute.job import make_job
from buildmatrix.execute.planning import load_plan
from buildmatrix.execute.source import take_snapshot
from buildmatrix.execute.timing.suites.suite import suite_of
from buildmatrix.results.folder import RunFolder

RECIPE = """
[environment]
tools = "system"
index_url = "https://user:hunter2secret@index.invalid/simple"
template = "own.template"
[matrix.flags]
fast = { cxx = ["-O3"], env = { MODE = "fast" } }
"""


def handover_at(path, scratch):
    scratch.mkdir(exist_ok=True)
    return Handover(RunFolder(path), Cache(), scratch)


@pytest.fixture
def stored(project, tmp_path):
    """The job and the suite that were stored, after their checkout is gone."""
    plan = load_plan(str(project.write({"own.template": "FROM caf\xe9\n"}).host(RECIPE, suite=SUITE).path))
    source = take_snapshot(plan.file.source, tmp_path / "copy", plan.file.path, [])
    job, suite = make_job(plan.file, plan.baseline, source), suite_of(plan.file)
    handover_at(project.out, tmp_path / "here").write({"fast": job}, suite)
    shutil.rmtree(project.path)
    shutil.rmtree(source.as_folder())
    return job, suite


def test_a_job_and_its_suite_come_back_without_the_checkout(stored, project, tmp_path):
    job, suite = stored
    there = handover_at(project.out, tmp_path / "there")
    read = there.jobs_to_build(["fast"])["fast"]
    assert (read.identity, read.spec) == (job.identity, job.spec)
    assert (read.source.as_folder() / "work.cpp").read_text() == WORK
    assert (tmp_path / "there" / read.environment.template).read_text(encoding="utf-8") == "FROM caf\xe9\n"
    assert there.suite().files == suite.files


def test_no_credential_is_stored(stored, project):
    assert "hunter2secret" in stored[0].environment.index_url
    assert b"hunter2secret" not in b"".join(path.read_bytes() for path in project.out.rglob("*.json"))


@pytest.mark.parametrize("pattern", ["jobs/*", "sources/*"])
def test_a_missing_part_is_named(stored, project, tmp_path, pattern):
    (part,) = project.out.glob(f"handover/{pattern}")
    part.unlink()
    with pytest.raises(InputError, match=f"{part.name}: is missing"):
        handover_at(project.out, tmp_path / "there").jobs_to_build(["fast"])


def test_a_shard_of_the_release_can_be_set_up_for_timing(tmp_path):
    handover = handover_at(RELEASE / "shard-2", tmp_path / "scratch")
    (job,) = handover.jobs_to_time(RunFolder(RELEASE / "shard-2").read().builds.values()).values()
    job.write_home(tmp_path / "home")
    assert job.spec.cxx_flags == ["-DROUNDS=6"]
    assert (tmp_path / "home/src/libwork.so").read_bytes().startswith(b"\x7fELF")
    assert list(handover.suite().files) == ["suite/test_work.py"]
