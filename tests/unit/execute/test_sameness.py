"""Whether a change can reach a suite, from what a watched run of it read."""

from types import SimpleNamespace

import pytest

from buildmatrix.execute.experiments.sameness import SourceChange
from buildmatrix.execute.source import take_snapshot
from buildmatrix.execute.timing.watched_run import WatchedRun
from buildmatrix.worker.build_result import Footprint
from buildmatrix.worker.building.watching import PathEvent, ReadSet

FILES = {"README.md": "", "docs/guide.md": "", "docs/sample.png": "", "data/a.json": "", "ops.py": "", "work.h": ""}
READ = Footprint(touched=["ops.py", "docs/sample.png", "data", "settings.toml"], opened=[], listed=["data"])


@pytest.fixture
def change(project, tmp_path):
    def make(name):
        def job(side, files):
            return SimpleNamespace(source=take_snapshot(project.write(files).path, tmp_path / side, tmp_path / "r", []))

        return SourceChange(job("base", FILES), job("head", {name: "new"}))

    return make


@pytest.mark.parametrize(
    ("name", "if_all_ran", "if_some_did_not"),
    [
        ("README.md", True, True),
        ("docs/new/page.md", True, True),
        ("work.h", True, False),
        ("data/a.json", True, False),
        ("ops.py", False, False),
        ("docs/sample.png", False, False),
        ("settings.toml", False, False),  # it looked for that, and found nothing
        ("data/more/b.json", False, False),  # it listed the folder
    ],
)
def test_only_what_the_suite_never_looked_at_is_unread(change, name, if_all_ran, if_some_did_not):
    edit = change(name)
    found = [edit.is_unread_by(WatchedRun(footprint=READ, is_whole=is_whole)) for is_whole in (True, False)]
    assert found == [if_all_ran, if_some_did_not]


def test_a_suite_that_got_out_of_sight_may_read_anything(change):
    footprint = ReadSet([(PathEvent.ESCAPED, "it ran a static program")]).footprint(lambda path: [path])
    assert not change("README.md").is_unread_by(WatchedRun(footprint=footprint, is_whole=True))
