"""The store's size, and a build's progress."""

import os

import pytest
from projects import in_process

from buildmatrix.errors import InputError
from buildmatrix.execute.building.how_far import how_far
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.compile_store import CompileStore
from buildmatrix.worker.building.progress import Progress


def stored(store, name, last_used):
    entry = store.folder / (name * 64) / (name * 64)
    entry.parent.mkdir()
    entry.write_bytes(bytes(400_000))
    os.utime(entry, (last_used, last_used))
    return entry


@pytest.mark.parametrize("size", ["1 MB", "1MB", "1 MiB", "1000000"])
def test_what_was_used_longest_ago_goes_first(monkeypatch, size):
    monkeypatch.setenv("BUILDMATRIX_STORE_SIZE", size)
    store = CompileStore(Cache())
    entries = [stored(store, name, last_used) for name, last_used in (("a", 3), ("b", 1), ("c", 2))]
    store.trim()
    assert [entry.parent.exists() for entry in entries] == [True, False, True]


def test_a_size_that_is_none_names_its_variable(monkeypatch):
    monkeypatch.setenv("BUILDMATRIX_STORE_SIZE", "plenty")
    with pytest.raises(InputError, match="BUILDMATRIX_STORE_SIZE"):
        CompileStore(Cache())


def test_clean_shows_the_store_and_removes_it(monkeypatch):
    monkeypatch.setattr("buildmatrix.execute.maintenance.cleaning.find_engine", lambda: None)
    entry = stored(CompileStore(Cache()), "a", 1)
    assert "compiles" in in_process("clean").out.lower()
    assert entry.exists()
    in_process("clean", "--yes")
    assert not entry.exists()


@pytest.mark.parametrize(
    ("progress", "last_time", "expected"),
    [
        (Progress(5, 0, None), 20, "5 of 20 files"),
        (Progress(5, 0, 15), None, "5 of about 20 files"),
        (Progress(5, 0, None), None, "5 of at most 30 files"),
        (Progress(5, 5, None), 20, "5 of 20 files (5 reused)"),
        (Progress(31, 0, None), None, "31 files"),
    ],
)
def test_progress_gives_a_total_only_as_far_as_it_is_known(progress, last_time, expected):
    assert how_far(progress, last_time, in_source=30) == expected
