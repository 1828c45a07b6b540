"""Runs a project's own build under the watcher. Nothing that goes wrong here may touch that build."""

import os
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from buildmatrix import __version__
from buildmatrix.errors import InputError
from buildmatrix.execute.identity import machine_identity
from buildmatrix.execute.progress import say
from buildmatrix.execute.recording import passing_through
from buildmatrix.execute.recording.commands import Call, CommandFollower
from buildmatrix.execute.recording.events import COMPILERS, LAUNCHERS, NOTED_VARIABLES
from buildmatrix.execute.recording.identities import Wording
from buildmatrix.execute.recording.leftovers import first_leftover
from buildmatrix.execute.recording.recorded_build import add_artifacts, add_commands, add_times, how_far_it_got
from buildmatrix.judge.budgets import budgets_of
from buildmatrix.matrix.recipe import Gate
from buildmatrix.matrix.recipe_file import load_recipe
from buildmatrix.results.folder import RunFolder
from buildmatrix.results.records import RECORDED, Build, Entry, Machine, Manifest
from buildmatrix.worker import machine
from buildmatrix.worker.building.process_tree import Surroundings, observing
from buildmatrix.worker.building.watching import Watch
from buildmatrix.worker.processes import describe_exit
from buildmatrix.worker.spec import Home

_POLL_SECONDS = 0.1
_LOOK_AROUND_SECONDS = 0.5
_SAVE_SECONDS = 2  # at least, between two states of the run folder
_CLOCK_TICK_NS = 20_000_000  # by which a file's time may be behind


@contextmanager
def _never_failing(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever it is, the build comes first
        say(f"buildmatrix record: {what}: {error}")


class Recorder:
    """One recording, into the run folder `out`."""

    def __init__(self, command: list[str], out: Path, patterns: list[str]) -> None:
        self._command = command
        self._folder = RunFolder(out.absolute())
        self._patterns = patterns
        self._env = passing_through.callers_environment()
        self._wording = Wording(os.getcwd(), self._env)
        self._id = uuid.uuid4().hex
        self._manifest: Manifest | None = None
        self._follower: CommandFollower | None = None
        self._notes: list[str] = []
        self._started = time.monotonic()

    def record(self) -> int:
        """Run the command, write the run folder, and return the command's return code."""
        with ExitStack() as kept:
            with _never_failing("nothing is recorded"):
                self._manifest = self._open_the_folder()
                self._watch(Path(kept.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))))
            started_ns, self._started = time.time_ns() - _CLOCK_TICK_NS, time.monotonic()
            process = passing_through.start(self._command, self._env)
            around, is_over = Surroundings(), threading.Event()
            following = threading.Thread(target=self._follow, args=[is_over], daemon=True)
            with passing_through.passing_signals_to(process), observing(process.pid, "", around, _LOOK_AROUND_SECONDS):
                following.start()
                _, status, usage = os.wait4(process.pid, 0)
                process.returncode = os.waitstatus_to_exitcode(status)
                is_over.set()
                following.join()
            with _never_failing("the run folder is incomplete"):
                if self._manifest:
                    self._finish(process.returncode, usage.ru_utime + usage.ru_stime, around, started_ns)
        return process.returncode

    def _open_the_folder(self) -> Manifest:
        path = self._folder.path
        if self._folder.exists and self._folder.read_manifest().backend == RECORDED:
            self._folder.remove_build(RECORDED)
            for report in ("report.md", "report.json", "comment.md"):
                (path / report).unlink(missing_ok=True)
        elif path.exists() and any(path.iterdir()):
            raise InputError(f"{path}: holds files that are no recording. Give another --out.")
        gate, recipe = Gate(), Path(os.environ.get("BUILDMATRIX_RECIPE", "buildmatrix.toml"))
        with _never_failing("the budgets are the defaults"):
            gate = load_recipe(recipe, check_paths=False).recipe.gate if recipe.is_file() else gate
        patterns = [word for pattern in self._patterns for word in ("--artifacts", pattern)]
        words = ["buildmatrix", "record", "--out", path.name, *patterns, "--", *self._command]
        return Manifest(
            kind="run",
            project=Path.cwd().name,
            tool_version=__version__,
            started=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
            command=shlex.join(map(self._wording.without_secrets, words)),
            backend=RECORDED,
            fingerprint=self._id,
            entries=[Entry(key=RECORDED, id=RECORDED, label=RECORDED)],
            pairs=[],
            baseline=RECORDED,
            budgets=budgets_of(gate),
            gpus=gate.gpus,
            fail_on=gate.fail_on,
        )

    def _save(self, build: Build) -> None:
        """Write the whole run folder, since the build may have cleaned the tree."""
        assert self._manifest
        self._folder.write_text(".gitignore", "*\n")  # a build that asks git for its version must not find it dirty
        self._folder.write_manifest(self._manifest)
        self._folder.add_build(build)

    def _watch(self, scratch: Path) -> None:
        watch, logs = Watch(Home(scratch), scratch), scratch / "commands"
        logs.mkdir()
        lists = {"COMPILERS": COMPILERS, "LAUNCHERS": LAUNCHERS, "NOTED_VARIABLES": NOTED_VARIABLES}
        texts = {name: f" {' '.join(items)} " for name, items in lists.items()}
        # Not $CC, which may build for another machine.
        for compiler in filter(None, map(shutil.which, ("cc", "gcc", "clang"))):
            try:
                library = watch.compile(compiler, self._env | {"CCACHE_DISABLE": "1"}, COMMANDS=str(logs), **texts)
                trial = subprocess.run(
                    ["/usr/bin/env", "true"], env=self._env | {"LD_PRELOAD": library}, capture_output=True
                )
            except (OSError, subprocess.CalledProcessError):
                continue
            if not (trial.returncode or trial.stderr):
                self._env["LD_PRELOAD"] = f"{self._env.get('LD_PRELOAD', '')} {library}".strip()
                self._follower = CommandFollower(watch.log, logs, self._wording, self._id)
                return
        self._notes.append("The build was not watched: that takes glibc, and a cc, gcc or clang on PATH.")
        say(f"buildmatrix record: {self._notes[-1]}")

    def _follow(self, is_over: threading.Event) -> None:
        """Keep up with the build, and keep the run folder fit to be found after a kill."""
        next_save = 0.0
        try:
            while self._manifest and not is_over.wait(_POLL_SECONDS):
                if self._follower:
                    self._follower.poll()
                # A folder that is not there yet may be the build's to make.
                if (now := time.monotonic()) > next_save and self._folder.path.parent.is_dir():
                    self._save_failure(self._build_so_far()[0], "The recording was killed, or still runs.")
                    next_save = now + max(_SAVE_SECONDS, 200 * (time.monotonic() - now))
        except Exception as error:
            self._follower = None
            self._notes.append(f"Watching the build broke off: {self._wording.without_secrets(str(error))}")

    def _build_so_far(self) -> tuple[Build, list[Call]]:
        build = Build(
            variant=RECORDED,
            status="failed",
            build_id=self._id,
            timed_by=self._id,
            spent=time.monotonic() - self._started,
            machine=Machine(**asdict(machine.describe()), identity=machine_identity()),
            notes=list(self._notes),
        )
        calls = self._follower.calls() if self._follower else []
        add_commands(build, calls)
        if self._follower:
            build.drivers, build.variables = sorted(self._follower.drivers), self._follower.variables
        return build, calls

    def _save_failure(self, build: Build, cause: str) -> None:
        build.reason = f"{cause} {how_far_it_got(build)}"
        self._save(build)

    def _finish(self, code: int, cpu: float, around: Surroundings, started_ns: int) -> None:
        if self._follower:
            self._follower.poll(is_last=True)
        build, calls = self._build_so_far()
        if code:
            self._save_failure(build, f"The command ended early ({describe_exit(code)}).")
            return
        try:
            old_files = add_artifacts(build, self._patterns, self._wording, started_ns)
            folders = {os.getcwd(), *(call.folder for call in calls)}
            if self._follower and (leftover := first_leftover(self._follower.built_code, folders, started_ns)):
                old_files.append(self._wording.path(leftover))
            add_times(build, calls, cpu, around, old_files)
            build.status = "ok"
        except InputError as error:
            build.reason = str(error)
        self._save(build)
        for text in filter(None, [build.reason, *build.notes[len(self._notes) :]]):
            say(f"buildmatrix record: {text}")
