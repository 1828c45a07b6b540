import threading

from projects import eventually, in_process

from buildmatrix.execute import progress
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.locking import Locks
from buildmatrix.execute.scratch import scratch_folder
from buildmatrix.execute.source import take_snapshot
from buildmatrix.execute.trees.listing import list_files


def test_two_runs_never_time_on_one_gpu_even_with_different_caches(tmp_path, monkeypatch):
    caches = []
    for name in "ab":
        monkeypatch.setenv("BUILDMATRIX_CACHE", str(tmp_path / name))
        caches.append(Cache())
    entered = threading.Event()

    def second_run():
        with caches[1].locks.timing("GPU-of-the-tests"):
            entered.set()

    with caches[0].locks.timing("GPU-of-the-tests"):
        threading.Thread(target=second_run).start()
        assert not entered.wait(0.3)
    assert entered.wait(30)


def test_a_run_that_wants_to_time_waits_for_the_builds_that_were_running_and_no_others(tmp_path):
    order = []

    def take(name, lock):
        with lock:
            order.append(name)

    def waiting(name, lock):
        thread = threading.Thread(target=take, args=[name, lock])
        thread.start()
        thread.join(0.3)
        return thread

    first = Locks(tmp_path)
    with first.building():
        threads = [waiting("timing", Locks(tmp_path).timing(None)), waiting("later build", Locks(tmp_path).building())]
        take("the same run's", first.building())
    for thread in threads:
        thread.join(30)
    assert order == ["the same run's", "timing", "later build"]


def test_clean_shows_then_removes_only_what_is_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("BUILDMATRIX_CACHE", str(tmp_path))
    ours, theirs = Cache().folder("builds") / "x", tmp_path / "builds"
    ours.write_bytes(b"x" * 5000)
    theirs.write_text("mine")
    assert "would free 5.00 kB" in in_process("clean").out
    with scratch_folder(Cache()):
        assert in_process("clean", "--yes").code == 4
    assert ours.exists()
    assert in_process("clean", "--yes").code == 0
    assert (ours.exists(), theirs.read_text()) == (False, "mine")


def test_the_copy_has_no_ignored_files_credentials_or_run_folders(project):
    project.write(dict.fromkeys(["a.cpp", "ignored", ".env", "out/buildmatrix-run.json", "env/pyvenv.cfg"], ""))
    assert list_files(project.path) == ["a.cpp", "ignored", "unique.txt"]
    project.write({".gitignore": "ignored"}).git("init", "--quiet")
    assert list_files(project.write({"new.cpp": ""}).path) == [".gitignore", "a.cpp", "new.cpp", "unique.txt"]


def test_editing_the_recipe_is_no_change_of_source(project, tmp_path):
    def digest(name, files):
        path = project.write(files).path
        return take_snapshot(path, tmp_path / name, path / "r.toml", []).digest

    first = digest("1", {"a.cpp": "1", "r.toml": "1", "suite/test_a.py": "1"})
    assert first == digest("2", {"r.toml": "2"}) != digest("3", {"suite/test_a.py": "2"})


def test_only_slow_work_is_announced(monkeypatch, capsys):
    with progress.said_if_slow("Quick"):
        pass
    monkeypatch.setattr(progress, "_UNNOTICED_SECONDS", 0)
    said = []
    with progress.said_if_slow("Copying"):
        eventually(lambda: said.append(capsys.readouterr().err) or "\n" in "".join(said), 30)
    assert "".join(said) == "Copying ...\n"
