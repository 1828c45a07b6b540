"""Adds to a build's record what advice on it needs, since a run folder does not keep the built files."""

from buildmatrix.binary.facts import Weights
from buildmatrix.binary.repacking import Repacked
from buildmatrix.execute.building.builder import Built
from buildmatrix.judge.advice.question import limits_passed
from buildmatrix.results.records import Entry, Manifest
from buildmatrix.worker.spec import Home

_BYTES_TO_COMPRESS = 8 << 20  # of one build, which takes a few seconds


def weigh_for_advice(built: Built, manifest: Manifest, entry: Entry) -> None:
    """Weigh the artifacts of a run, or of a gate's head that is past its limit. Any other gate is spared the time."""
    record = built.record
    if not built.home or record.status != "ok" or entry.side == "base":
        return
    if manifest.kind == "gate" and not limits_passed(record, manifest, entry.id):
        return
    for artifact in record.artifacts:
        has_code = artifact.processors or artifact.targets
        budget = _BYTES_TO_COMPRESS * artifact.size // max(record.binary.size, 1)
        path = Home(built.home).out / "artifacts" / artifact.name
        artifact.weights = Repacked(path, artifact, budget).weights if has_code else Weights()
