"""Submits tasks to Slurm through submitit, and sees them to their end.

Jobs are watched with squeue, since submitit asks sacct, which a cluster without accounting lacks.
All jobs of a run folder share a name, by which a later run finds them and Ctrl-C cancels them.
"""

import getpass
import math
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from buildmatrix.errors import UnavailableError
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.progress import say
from buildmatrix.matrix.recipe import Slurm

FOLDER = "slurm"
# The pause between looks at the queue grows, to spare the controller during long builds.
_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 15.0
_PAUSE_GROWTH = 1.05
_PATIENCE_SECONDS = 600  # with a controller that does not answer
_TRIES = 2
# Slurm's lines in a job's log begin with the name of its daemon, or in newer versions with the time.
_SLURMS_OWN = re.compile(r"slurmstepd|(\[[^]]*\] *)?error: \*\*\* (JOB|STEP) ")


def require_slurm() -> None:
    """Raise an error that says what is missing, unless jobs can be submitted from here."""
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise UnavailableError("--executor slurm needs submitit. Install it: pip install submitit") from None
    if not all(map(shutil.which, ("sbatch", "squeue", "scancel", "sinfo"))):
        raise UnavailableError("Slurm's commands are not on PATH. Run this on a cluster's login node.")
    if _output("sinfo", "--noheader") is None:
        raise UnavailableError("Slurm's controller does not answer. Check `sinfo`, and SLURM_CONF.")


def _output(*command: str) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)
    except subprocess.TimeoutExpired:
        return None
    return done.stdout if done.returncode == 0 else None


class Cluster:
    """The Slurm jobs of one run folder."""

    def __init__(self, out: Path, settings: Slurm) -> None:
        self._out, self._settings, self._name = out, settings, f"buildmatrix-{key_of(out)}"
        self._ours = f"--name={self._name}", f"--user={getpass.getuser()}"

    def cancel(self) -> None:
        """Cancel them all."""
        _output("scancel", *self._ours)

    def await_earlier_jobs(self) -> None:
        """Wait for the jobs of a run that was killed. They go on building, and their work is kept."""
        if self._queue():
            say("Waiting for the jobs that an earlier run left in the queue.")
        while self._queue():
            time.sleep(_FIRST_PAUSE_SECONDS)

    def complete(
        self, task: Callable[[Path, int], None], numbers: Sequence[int], is_done: Callable[[int], bool], on_gpu: bool
    ) -> dict[int, str]:
        """Run `task(out, number)` for each number. Return those that were lost twice, with what is known of why."""
        running, tries, lost = self._submit(task, numbers, on_gpu), Counter(numbers), {}
        shown, pause = "", _FIRST_PAUSE_SECONDS
        while running:
            queue = self._queue()
            states = Counter(queue[job] for job in running if job in queue)
            if (line := ", ".join(f"{count} {state}" for state, count in sorted(states.items()))) != shown and line:
                say(f"Slurm: {line}; {len(numbers) - states.total()} of {len(numbers)} ended.")
            shown, pause = line, min(pause * _PAUSE_GROWTH, _LONGEST_PAUSE_SECONDS)
            # After the look at the queue, so that a shared disk has time to show what an ended job wrote.
            time.sleep(pause)
            again = []
            for job in [job for job in running if job not in queue]:
                number = running.pop(job)
                if is_done(number):
                    continue
                if tries[number] < _TRIES:
                    say(f"Slurm job {job} was killed or lost. Trying it once more.")
                    again.append(number)
                else:
                    lost[number] = self._last_words(job)
            tries.update(again)
            running |= self._submit(task, again, on_gpu)
        return lost

    def _queue(self) -> dict[str, str]:
        """Return the state of each of our jobs that has not ended."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (text := _output("squeue", "--noheader", "--array", "--format=%i|%T|%r", *self._ours)) is None:
            if time.monotonic() > deadline:
                raise UnavailableError("Slurm's controller stopped answering. The same command resumes.")
            time.sleep(5)
        rows = [line.strip().split("|", 2) for line in text.splitlines() if line.count("|") >= 2]
        return {job: _describe_state(state, why) for job, state, why in rows}

    def _submit(self, task: Callable[[Path, int], None], numbers: Sequence[int], on_gpu: bool) -> dict[str, int]:
        import submitit
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        if not numbers:
            return {}
        executor = submitit.SlurmExecutor(self._out / FOLDER, max_num_timeout=0)
        executor.update_parameters(**self._parameters(on_gpu))
        try:
            jobs = executor.map_array(task, [self._out] * len(numbers), numbers)
        except (FailedJobError, FailedSubmissionError) as error:
            cause = " ".join(str(error).split())[:400]
            raise UnavailableError(f"Slurm refused the job: {cause}. Check [slurm] in the recipe.") from None
        say(f"Submitted Slurm job {jobs[0].job_id.partition('_')[0]}; its logs are in {self._out / FOLDER}.")
        return {job.job_id: number for job, number in zip(jobs, numbers, strict=True)}

    def _parameters(self, on_gpu: bool) -> dict[str, Any]:
        settings = self._settings
        partition = (settings.gpu_partition if on_gpu else None) or settings.partition
        return {
            "job_name": self._name,
            "partition": partition,
            "time": settings.time and math.ceil(settings.time / 60),
            "mem": settings.memory and f"{math.ceil(settings.memory / 2**20)}M",
            "cpus_per_task": settings.cpus,
            "gres": (settings.gres or _default_gres(partition)) if on_gpu else None,
            "wckey": None,
            "use_srun": False,
            "stderr_to_stdout": True,
            "additional_parameters": {"no-requeue": True},
        }

    def _last_words(self, job: str) -> str:
        logs = sorted((self._out / FOLDER).glob(f"{job}_0_log.out"))
        lines = logs[0].read_text(errors="replace").splitlines() if logs else []
        said = [line.rpartition("error: ")[2].strip("* ") for line in lines if _SLURMS_OWN.match(line)]
        where = f"see {FOLDER}/{logs[0].name}" if logs else "it wrote no log, so check that the nodes see --out"
        return f"Its Slurm job was killed or lost twice ({'; '.join([*said[-1:], where])})."


def _describe_state(state: str, why: str) -> str:
    return f"pending ({why})" if state == "PENDING" and why != "None" else state.lower()


def _default_gres(partition: str | None) -> str | None:
    scope = [f"--partition={partition}"] if partition else []
    if "gpu" in (_output("sinfo", "--noheader", "--format=%G", *scope) or ""):
        return "gpu:1"
    say("Slurm lists no GPU there, so the timing job asks for none.")
    return None
