"""Words a build's progress: the files that are done, and of how many.

It gives no time left: the files of one build can differ a hundredfold, and the quick ones end first.
"""

from buildmatrix.execute.job import Job
from buildmatrix.worker.building.progress import Progress
from buildmatrix.worker.compiler_command import SOURCE_SUFFIXES


def count_sources(job: Job) -> int:
    """Return how many files of the source a compiler could take. A build may leave some out, or generate more."""
    return sum(1 for name in job.source.files if name.endswith(SOURCE_SUFFIXES))


def how_far(progress: Progress, last_time: int | None, in_source: int) -> str:
    """Return a phrase for a build's progress. `last_time` is how many files a build of this project has compiled."""
    done = progress.done
    if progress.steps_left:
        total, about = done + progress.steps_left, "about "  # some of ninja's steps are links
    else:
        total, about = (in_source, "at most ") if last_time is None else (last_time, "")
    if last_time and done <= last_time <= total:
        total, about = last_time, ""
    text = f"{done} of {about}{total} files" if done <= total else f"{done} files"
    if progress.reused:
        text += f" ({progress.reused} reused)"
    return text
