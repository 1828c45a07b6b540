"""From a command's arguments to the experiment that it runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from buildmatrix.cli import options
from buildmatrix.errors import Exit
from buildmatrix.execute import git
from buildmatrix.execute.distributed.slurm import require_slurm
from buildmatrix.execute.distributed.slurm_run import run_on_slurm
from buildmatrix.execute.experiments.gate import gate_experiment, repository_for
from buildmatrix.execute.experiments.runner import Experiment, Runner, matrix_experiment
from buildmatrix.execute.experiments.workspace import Workspace, open_workspace
from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.judge.comparison import compare


class Request:
    """A gate if it has a base, else a run."""

    def __init__(
        self,
        recipe: str,
        only: Sequence[str],
        base: str | None = None,
        accept: Sequence[str] = (),
        head_suite: bool = False,
    ) -> None:
        self._recipe, self._only, self._accept, self._head_suite = recipe, only, accept, head_suite
        # A gate pairs the whole of both matrices before it chooses among them.
        self._plan = options.load_plan(recipe, only if base is None else ())
        self._plan.require_buildable()
        self._commit = None if base is None else git.resolve(repository_for(self._plan.file), base)

    @contextmanager
    def opened(self, backend: str, out: Path | None) -> Iterator[tuple[Workspace, Experiment]]:
        with open_workspace(self._plan.file, backend, out) as workspace:
            yield workspace, self._experiment(workspace)

    def _experiment(self, workspace: Workspace) -> Experiment:
        only, backend = self._only, workspace.backend.name
        if self._commit is None:
            command = options.command_line("run", self._recipe, only=only, backend=backend)
            return matrix_experiment(workspace, self._plan, command)
        accept, head_suite = self._accept, self._head_suite
        command = options.command_line(
            "gate", self._recipe, base=self._commit, accept=accept, head_suite=head_suite, only=only, backend=backend
        )
        return gate_experiment(
            workspace, self._plan, self._commit, THIS_MACHINE,
            only=only, accepted=accept, head_suite=head_suite, command=command,
        )  # fmt: skip

    def complete(self, executor: str, backend: str, out: Path | None, style: str, strict: bool = False) -> Exit:
        if executor == "slurm":
            require_slurm()
            # An engine on the login node says nothing of the others.
            backend = "local" if backend == "auto" else backend
        with self.opened(backend, out) as (workspace, experiment):
            if executor == "slurm":
                run = run_on_slurm(workspace, experiment, self._plan.file.recipe.slurm)
            else:
                run = Runner(workspace, experiment, workspace.out).complete()
            comparison = compare(run)
            options.emit_comparison(style, comparison, workspace.out)
        return comparison.exit_code(strict)
