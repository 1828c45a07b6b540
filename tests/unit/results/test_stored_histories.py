"""A history of schema 1, as `track` wrote it."""

import json
import shutil

import pytest
from projects import ROOT
from runs import holds

from buildmatrix.errors import InputError
from buildmatrix.report.history.page import write_page
from buildmatrix.results.history import History

STORED = ROOT / "tests/stored-history"
FILES = sorted(STORED.glob("nights/*.json"))


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(STORED, tmp_path / "history")


def test_every_stored_value_is_read():
    nights = History(STORED).read()
    assert len(nights) == len(FILES) == 10
    for night, file in zip(nights, FILES, strict=True):
        assert holds(night.model_dump(mode="json"), json.loads(file.read_text())), file


def test_its_page_has_its_signals(copy):
    write_page(History(copy))
    assert "coverage of <code>T4</code>: native → none" in (copy / "index.html").read_text()


def test_a_night_that_an_editor_saved_reads_the_same(copy):
    (copy / "nights" / FILES[0].name).write_text(FILES[0].read_text() + "\r\n", encoding="utf-8-sig")
    assert History(copy).read() == History(STORED).read()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"schema":1', '"schema":2', "newer buildmatrix"), ('"hash":"', '"hash":"--all', "damaged"), ("}", "", "damaged")],
)
def test_a_night_that_cannot_be_used_is_named(copy, old, new, cause):
    (copy / "nights" / FILES[0].name).write_text(FILES[0].read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=f"{FILES[0].name}.*{cause}"):
        History(copy).read()
