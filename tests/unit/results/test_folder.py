import pytest
from runs import TEST, made_run, measure

from buildmatrix.errors import InputError
from buildmatrix.results.folder import MANIFEST, RunFolder, file_name


@pytest.fixture
def stored(tmp_path):
    run, folder = measure(made_run(), "v", {TEST: 1.0}, blocks=2), RunFolder(tmp_path)
    folder.write_manifest(run.manifest)
    for builds in run.builds.values():
        folder.add_build(builds)
    for process in run.processes:
        folder.add_process(process)
    return run, folder


def test_a_run_reads_back_whole_and_half_written_files_are_ignored(stored):
    run, folder = stored
    (folder.path / "builds/.v.1.json.77.part").write_text("{")
    assert folder.read() == run


@pytest.mark.parametrize(("text", "advice"), [('{"schema": 2}', "Upgrade"), ('{"sch', "damaged")])
def test_a_record_that_cannot_be_read_is_named(stored, text, advice):
    (stored[1].path / MANIFEST).write_text(text)
    with pytest.raises(InputError, match=f"{MANIFEST}.*{advice}"):
        stored[1].read()


def test_file_names_are_safe_and_distinct():
    names = [file_name(key) for key in ("a/../b", "a_.._b", "\xe9", "\xe8", "base/v", "base--v", "x" * 400)]
    assert len(set(names)) == len(names)
    assert all("/" not in name and len(name) < 200 for name in names)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_that_an_editor_saved_is_read(stored, encoding):
    run, folder = stored
    path = folder.path / MANIFEST
    path.write_bytes(path.read_text().encode(encoding))
    assert folder.read() == run
