"""Makes a job that leaves to the project what the recipe and buildmatrix would choose for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from buildmatrix.execute.job import PLACEHOLDER, Job, make_spec
from buildmatrix.matrix.recipe import FlagSet, Project
from buildmatrix.worker.spec import Choice

FLAGS = "[matrix.flags]"  # stands among the names of variables for the variant's flags

_QUOTED_OR_PLAIN = r"""(?:'[^']*'|"[^"]*"|\$\([^()]*\)|\\.|[^\s;&|()'"])*"""
# NAME=value, -DNAME=value, --name=value or --name 80, in a command or in a variable such as CMAKE_ARGS.
_ASSIGNMENT = re.compile(
    r"(?<!\S)(?:export +|-D *|(?P<is_option>--))?(?P<name>[A-Za-z_][\w.-]*)(?::\w+)?"
    r"""(?:=|(?(is_option) +(?=["']?(?:sm_)?\d)|=))""" + _QUOTED_OR_PLAIN
)
_WORD_WITH_THE_LIST = re.compile(rf"""(?<!\S)(?:--?[\w-]+ +)?[^\s;&|]*{PLACEHOLDER}[^\s;&|]*""")
# Without such a setting the build would go round the wrappers, and really compile.
_POINTS_AT_THE_TOOLKIT = re.compile(r"nvcc|CUDA_HOME|CUDACXX")


@dataclass(frozen=True)
class Withholding:
    """What a job is not given. Each default withholds the most."""

    shows_gpus: bool = False
    gives_targets: bool = False
    gives_compiler: bool = False
    names: frozenset[str] = frozenset()  # of the recipe's own variables and arguments that are left out

    def applied_to(self, job: Job) -> Job:
        """Return the job without what this withholds."""
        assert job.recipe is not None
        project, variant = job.recipe.recipe.project, job.variant
        flags = FlagSet(env=variant.flags.env) if FLAGS in self.names else variant.flags
        project = project.model_copy(update={"env": project.env | flags.env, "impose_archs": False})
        project = _without(project, self.names, keeps_the_list=self.gives_targets)
        targets = variant.targets if self.gives_targets else ()
        variant = replace(variant, targets=targets, flags=flags.model_copy(update={"env": {}}))
        file = replace(job.recipe, recipe=job.recipe.recipe.model_copy(update={"project": project}))
        withheld: list[Choice] = ["build type"] if project.build == "cmake" else []
        withheld += [] if self.gives_compiler else ["compiler"]
        withheld += ["gpus"] if job.spec.gpus and not self.shows_gpus else []
        spec = replace(
            make_spec(file, variant, job.spec.uses_cuda),
            git_tag=job.spec.git_tag,
            gpus=job.spec.gpus if self.shows_gpus else {},
            withheld=withheld,
        )
        if self.gives_targets:  # a project that adds its own is then no mismatch
            spec, variant = replace(spec, gencode=[]), replace(variant, targets=())
        return replace(job, variant=variant, spec=spec)


def from_most_to_least(job: Job) -> Iterator[Withholding]:
    """Yield the ways to withhold buildmatrix's choices. A project may not build at all without some of them."""
    steps = [(False, False), (True, False), (True, True)] if job.variant.targets else [(False, False)]
    for shows_gpus, gives_targets in steps:
        for gives_compiler in (False, True):
            yield Withholding(shows_gpus, gives_targets, gives_compiler)


def names_set_by(job: Job) -> list[str]:
    """Return the variables and options to which a job's recipe gives a value of its own."""
    assert job.recipe is not None
    project, flags = job.recipe.recipe.project, job.variant.flags
    env = project.env | flags.env
    settings = {name: value for name, value in env.items() if not _ASSIGNMENT.match(value)}
    for text in [project.command or "", *env.values(), *_joined(project.args)]:
        settings |= {found["name"]: found[0] for found in _ASSIGNMENT.finditer(text)}
    fixed = [name for name, text in settings.items() if not re.search(PLACEHOLDER, text)]
    names = [name for name in fixed if not _POINTS_AT_THE_TOOLKIT.search(settings[name])]
    return [*names, *([FLAGS] if flags.nvcc or flags.cxx or flags.link else [])]


def variables_for_the_list(project: Project) -> list[str]:
    """Return the project's own variables to which the recipe hands the list of targets."""
    texts = [project.command or "", *project.args, *(f"{name}={value}" for name, value in project.env.items())]
    found = [each for text in texts for each in _ASSIGNMENT.finditer(text)]
    return [each["name"] for each in found if re.search(PLACEHOLDER, each[0])]


def _without(project: Project, names: frozenset[str], keeps_the_list: bool) -> Project:
    def is_withheld(name: str | None, text: str) -> bool:
        return name in names or (not keeps_the_list and bool(re.search(PLACEHOLDER, text)))

    def cut(text: str) -> str:
        text = _ASSIGNMENT.sub(
            lambda found: _nothing_for(found[0]) if is_withheld(found["name"], found[0]) else found[0], text
        )
        return text if keeps_the_list else _WORD_WITH_THE_LIST.sub("", text)

    env = {name: cut(value) if _ASSIGNMENT.match(value) else value for name, value in project.env.items()}
    args = [(found["name"] if (found := _ASSIGNMENT.match(word)) else None, word) for word in _joined(project.args)]
    return project.model_copy(
        update={
            "env": {name: value for name, value in env.items() if not is_withheld(name, value)},
            "args": [word for name, word in args if not is_withheld(name, word)],
            "command": project.command and cut(project.command),
        }
    )


def _nothing_for(assignment: str) -> str:
    """Return what takes an assignment's place in a shell, where a command cannot be empty."""
    return "true" if assignment.startswith("export ") else ""


def _joined(args: list[str]) -> list[str]:
    """Return the arguments with each option that takes a setting or the list as its next word made one word."""
    words: list[str] = []
    for word in args:
        if words[-1:] == ["-D"]:
            words[-1] += word
        elif re.match(PLACEHOLDER, word) and words and re.fullmatch(r"--[\w-]+", words[-1]):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words
