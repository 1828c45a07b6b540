"""A real gate's records, as schema 1 stored them. Never edit that folder: users have ones like it."""

import json
import shutil
from pathlib import Path

from projects import buildmatrix

from buildmatrix.results.folder import RunFolder

STORED = Path(__file__).with_name("schema-1-gate")


def holds(read, stored):
    """Whether nothing stored was lost or changed. Later releases may add fields."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


def test_every_stored_value_is_read():
    run = RunFolder(STORED).read()
    records = [run.manifest, *(builds[0] for builds in run.builds.values()), *run.processes, *run.profiles]
    read = [record.model_dump(mode="json") for record in records]
    files = list(STORED.rglob("*.json"))
    assert len(files) == len(read) == 23
    for file in files:
        assert any(holds(record, json.loads(file.read_text())) for record in read), file


def test_its_report_keeps_its_verdicts(tmp_path):
    result = buildmatrix("report", shutil.copytree(STORED, tmp_path / "run"), "--format", "json")
    assert (result.json["verdict"], result.delta("runtime")["verdict"]) == ("fail", "worse")
    assert (result.delta("size", "total")["head"], result.delta("coverage", "H100")["head"]) == (37312, "none")
