"""From the arguments of `track` to its nights."""

from collections.abc import Iterator, Sequence

from buildmatrix.command_line import command_line
from buildmatrix.execute import git
from buildmatrix.execute.experiments.commit_recipe import is_committed, repository_for, require_comparable
from buildmatrix.execute.experiments.request import Request
from buildmatrix.execute.experiments.workspace import open_workspace
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.planning import load_plan
from buildmatrix.execute.tracking.ancestors import commits_to_track, require_one_project
from buildmatrix.execute.tracking.tracker import Tracker
from buildmatrix.judge.tracking.tracked import Tracked
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.results.history import History


def track_commits(request: Request, history: History, refs: Sequence[str], bisect_time: float) -> Iterator[Tracked]:
    """Yield a night for each commit, oldest first. The caller adds each to the history before it asks for the next."""
    plan = load_plan(request.recipe)
    plan.require_buildable()
    require_comparable(plan.file)
    repository = repository_for(plan.file)
    commits = commits_to_track(repository, refs)
    require_one_project(repository, history.read(), plan.file.name, history.path)
    history.prepare()
    name = f"history-{key_of(history.path.resolve())}"
    with (
        open_workspace(plan.file, request.backend, request.out) as workspace,
        workspace.cache.locks.exclusive(name, "another run to finish with this history"),
    ):
        owed = history.undelivered()
        yield from (Tracked(night, None, None, is_owed=True) for night in owed)
        for commit in commits:
            command = command_line("track", request.recipe, history=str(history.path), commit=commit)
            result = Tracker(workspace, plan.file, history, commit, bisect_time, command).track()
            result.notes.extend(_notes_on_the_checkout(plan.file, is_head=not refs))
            if result.night not in owed:
                yield result


def _notes_on_the_checkout(file: RecipeFile, is_head: bool) -> Iterator[str]:
    if not is_committed(file):
        yield "The recipe is not as it was committed, so it serves for every commit."
    if is_head and git.git(file.source, "status", "--porcelain", "--untracked-files=no", "--", "."):
        yield "The working tree has changes that are not committed. They were not built."
