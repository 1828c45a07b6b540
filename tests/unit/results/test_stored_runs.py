"""Run folders as releases de627c5 and 59f11ca wrote them."""

import json
import shutil

import pytest
from projects import RELEASE, in_process
from runs import holds

from buildmatrix.results.folder import MANIFEST, RunFolder, read_record
from buildmatrix.results.migration import StoredBuild

FOLDERS = sorted(manifest.parent for manifest in RELEASE.parent.glob(f"release-*/**/{MANIFEST}"))


def test_a_run_a_gate_and_a_shard_are_among_them():
    assert {"run", "gate", "shard-1"} <= {folder.name for folder in FOLDERS}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_stored_value_is_read(folder):
    run = RunFolder(folder).read()
    builds = [read_record(file, StoredBuild) for file in folder.glob("builds/*")]
    assert {key: build.seconds for key, build in run.builds.items()} == {
        b.variant: b.wall for b in builds if not b.repeat
    }
    read = [record.model_dump(mode="json") for record in (run.manifest, *builds, *run.processes, *run.profiles)]
    files = [folder / MANIFEST, *(f for part in ("builds", "bench", "profiles") for f in folder.glob(f"{part}/*"))]
    assert len(files) == len(read)
    for file in files:
        stored = json.loads(file.read_text())
        assert any(holds(record, stored) for record in read), file


def test_a_gates_report_keeps_its_verdicts(tmp_path):
    folder = shutil.copytree(RELEASE / "gate-with-managed-tools", tmp_path / "run")
    result = in_process("report", folder, "--format", "json")
    assert (result.json["verdict"], result.delta("runtime")["verdict"]) == ("fail", "worse")
    assert (result.delta("size", "total")["head"], result.delta("coverage", "H100")["head"]) == (37312, "none")


def test_shards_merge(tmp_path):
    result = in_process("merge", RELEASE / "shard-1", RELEASE / "shard-2", "--out", tmp_path, "--format", "json")
    assert (result.code, [variant["status"] for variant in result.variants.values()]) == (0, ["ok", "ok"])


def test_a_gate_of_59f11ca_keeps_its_verdict_and_its_expected_failure(tmp_path):
    folder = shutil.copytree(RELEASE.with_name("release-59f11ca") / "gate", tmp_path / "run")
    result = in_process("report", folder, "--format", "json")
    assert (result.code, result.delta("size", "total")["over_budget"]) == (1, True)
    assert RunFolder(folder).read().processes[0].cells["test_work.py::test_x"].skip == "expected failure"
