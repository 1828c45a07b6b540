import errno

import pytest
from runs import MACHINE, TEST, build, made_run, measure

from buildmatrix.errors import InputError
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.timings.open_tests import OpenTests
from buildmatrix.results.folder import RunFolder
from buildmatrix.results.merging import merge
from buildmatrix.results.records import Entry

ENTRIES = [Entry(key=key, id=key, label=key, shard=number) for number, key in enumerate("ab", start=1)]


@pytest.fixture
def shard(tmp_path):
    def store(key, wall=10.0, host="here", seconds=None, **manifest):
        run = made_run("run", entries=ENTRIES, pairs=[("a", "b")], baseline="a", **{"shards": 2} | manifest)
        folder = RunFolder(tmp_path / key)
        folder.write_manifest(run.manifest)
        folder.add_build(build(key, seconds=wall, machine=MACHINE.model_copy(update={"identity": host})))
        for process in measure(run, key, {TEST: seconds}, blocks=3 if seconds else 0).processes:
            folder.add_process(process)
        return folder.path

    return store


def test_a_missing_shard_fails_and_can_be_merged_later(shard, tmp_path):
    comparison = compare(merge([shard("a")], tmp_path / "out"))
    assert (comparison.exit_code(), comparison.failures[0].reason.split(".")[0]) == (
        3,
        "Shard 2/2 is missing or unfinished",
    )
    assert compare(merge([shard("b"), shard("b")], tmp_path / "out")).exit_code() == 0


@pytest.mark.parametrize("difference", [{"recipe_digest": "x"}, {"shards": 3}, {"base_commit": "x"}])
def test_shards_of_different_plans_are_refused(shard, tmp_path, difference):
    with pytest.raises(InputError, match="cannot be merged"):
        merge([shard("a"), shard("b", **difference)], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("host", "verdict"), [("here", "same"), ("elsewhere", "inconclusive")])
def test_build_times_from_different_machines_get_no_verdict(shard, tmp_path, host, verdict):
    comparison = compare(merge([shard("a"), shard("b", host=host)], tmp_path / "out"))
    assert comparison.pairs[0].of("build_time")[0].verdict == verdict
    assert any("different machines" in warning for warning in comparison.warnings) == (host != "here")


def test_shards_that_were_timed_apart_are_not_taken_for_pairs(shard, tmp_path):
    run = merge([shard("a", seconds=1.0), shard("b", seconds=2.0)], tmp_path / "out")
    assert len({process.block for process in run.processes}) == 6
    assert RunFolder(tmp_path / "out").read() == run
    assert {test.name for test in OpenTests(run).undecided("a", "b")} == {TEST}


def test_shards_on_another_file_system_are_copied(shard, tmp_path, monkeypatch):
    def refuse_to_link(*paths):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr("os.link", refuse_to_link)
    merge([shard("a"), shard("b")], tmp_path / "out")
    assert set(RunFolder(tmp_path / "out").read().builds) == {"a", "b"}
    assert not list((tmp_path / "out").rglob("*.part"))
