"""Advice from the project's own files: it names only what the project reads, and nothing that the recipe has."""

import posixpath
import re
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from buildmatrix.errors import InputError
from buildmatrix.execute.job import Job
from buildmatrix.matrix.archs import in_order
from buildmatrix.matrix.cuda_libraries import libraries_named_in
from buildmatrix.matrix.scaffold import versions
from buildmatrix.matrix.scaffold.examination import examine
from buildmatrix.matrix.scaffold.findings import Findings, Settings
from buildmatrix.matrix.scaffold.packages import package_of
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.matrix.scaffold.recipe_text import toml
from buildmatrix.matrix.toolkits import TORCH_RELEASES, oldest_standard_of_torch
from buildmatrix.results.records import Build

_SOMETHING_IS_ABSENT = re.compile(r"No such file|not found|missing|does not (contain|exist)|No rule to make|not an exi")
_ABSENT_LINE = re.compile(
    r"^.*(?:No such file|file not found|cannot find -l|CUDA::\w+$|_LIBRARY \(ADV).*", re.MULTILINE
)
_CANNOT_START = re.compile(r"(\./[\w./+-]+): (?:not found|No such file|cannot execute|\S+: bad interpreter)")
_MISSING_HEADER = re.compile(r"fatal error: '?([\w./+-]+)'?(?:: No such file| file not found)")
_NEEDS_NEWER_CXX = re.compile(r"C\+\+(\d\d) or later compatible compiler is required|You need C\+\+(\d\d) to compile")
_OLD_STANDARD = re.compile(r"--?std=(?:c|gnu)\+\+(\d\d)")
_READS_THE_LIST = re.compile(
    r"TORCH_CUDA_ARCH_LIST|CUDAARCHS|CUDA_ARCHITECTURES|CUDAFLAGS|get_device_|get_arch_list|nvidia-smi|device_query"
)


class Adviser:
    """Words the next step for one job's build, and notes in the build what it asks of the recipe."""

    def __init__(self, job: Job, build: Build) -> None:
        self._job = job
        self._spec = job.spec
        self._build = build

    @cached_property
    def _files(self) -> ProjectFiles:
        return ProjectFiles(self._job.source.as_folder())

    @cached_property
    def _found(self) -> Findings:
        try:
            return examine(self._files)
        except InputError:
            return Findings("command")

    @property
    def _failed_words(self) -> list[str]:
        return [word for command in self._build.commands if command.exit_code for word in command.arguments]

    @property
    def reads_the_list(self) -> bool:
        """Return whether what the project builds may depend on the targets that are asked for."""
        return bool(_READS_THE_LIST.search(f"{self._files.build_text}\n{self._found.text}\n{self._spec.command}"))

    def to_get_device_code(self) -> str:
        """Return the step that has the project build its CUDA files."""
        if step := self._add(self._found.switches):
            return step
        if self._found.build == "import" and self._spec.system != "import":
            self._build.remedies |= {"project.build": "import", "project.load": ", ".join(self._found.load)}
            return (
                f'it compiles as it is imported, so set build = "import" and load = {toml(", ".join(self._found.load))}'
            )
        if not self._spec.gpus and re.search(r"cuda\.is_available|nvidia-smi", self._files.build_text):
            self._build.remedies["matrix.archs"] = {"ampere": "8.0"}
            return "it looks for a GPU, and is shown one only if the recipe has [matrix.archs]"
        if any(command.role == "nvcc" and command.sources for command in self._build.commands):
            return "nvcc ran, so name what it wrote in project.artifacts"
        return "nvcc compiled nothing, so see in the log why the build leaves its CUDA files out"

    def to_compile_it_here(self) -> str:
        """Return the step for a build whose device code came from elsewhere."""
        return self._add(self._found.switches) or "have it compile from source, and call nvcc by name or as $CUDACXX"

    def to_get_the_targets(self) -> str:
        """Return the step that has the project build the asked targets."""
        if self._spec.impose_archs:
            return "project.impose_archs leaves special targets, -ptx, -cubin and LTO alone, so ask for what it builds"
        steps = [self._add(self._found.arch_lists)]
        if self._spec.system == "command" and "CUDAFLAGS" not in f"{self._spec.command}{self._files.build_text}":
            steps.append("make the command use $CUDAFLAGS")
        self._build.remedies["project.impose_archs"] = True
        return ", or ".join([*filter(None, steps), "set impose_archs = true under [project]"])

    def on_failure(self, log: str) -> str | None:
        """Return a failed build's cause and next step, where the project's files or its recipe have a say in them."""
        causes = (
            self._script,
            self._submodules,
            self._standard,
            self._toolkit,
            self._module,
            self._header,
            self._targets,
        )
        return next(filter(None, (cause(log) for cause in causes)), None)

    def _script(self, log: str) -> str | None:
        """Explain a script that is there, and that the shell calls missing because its interpreter is."""
        for name in _CANNOT_START.findall(log):
            file = self._job.source.files.get(posixpath.normpath(name))
            line = Path(file.path).read_bytes().partition(b"\n")[0] if file and file.kind == "program" else b""
            if line.startswith(b"#!") and line.endswith(b"\r"):
                return f"{name} has Windows line endings, so it cannot start; save it with LF, and see .gitattributes."
            if line.startswith(b"#!"):
                return (
                    f"{name} cannot start, since the program in its #! line is not here; install it, or name another."
                )
        return None

    def _submodules(self, log: str) -> str | None:
        if not (_SOMETHING_IS_ABSENT.search(log) and (empty := self._files.empty_submodules)):
            return None
        complaints = "\n".join(line for line in log.splitlines() if _SOMETHING_IS_ABSENT.search(line))
        if libraries_named_in(complaints):
            return None
        failed = " ".join(self._failed_words)
        named = [path for path in empty if re.search(rf"\b{re.escape(PurePosixPath(path).name)}\b", complaints)]
        searched = [path for path in empty if path in (failed if _MISSING_HEADER.search(log) else log)]
        if not (wanted := named or searched):
            return None
        what = f"The submodule {wanted[0]} is" if len(wanted) == 1 else f"The submodules {', '.join(wanted)} are"
        tops = dict.fromkeys(
            top for top in self._files.submodules for path in wanted if f"{path}/".startswith(f"{top}/")
        )
        return f"{what} not checked out; run `git submodule update --init --recursive {' '.join(tops)}`."

    def _standard(self, log: str) -> str | None:
        if not (match := _NEEDS_NEWER_CXX.search(log)):
            return None
        needed = int(match[1] or match[2])
        words = self._failed_words
        passed = [found for word in words if (found := _OLD_STANDARD.fullmatch(word)) and int(found[1]) < needed]
        if not passed:
            return f"This torch needs C++{needed}; add -std=c++{needed} to the nvcc and cxx lists of [matrix.flags]."
        flag, standard = passed[-1][0], int(passed[-1][1])
        steps = [f"add -std=c++{needed} to the nvcc and cxx lists of [matrix.flags]"]
        older = next((release for release in TORCH_RELEASES if oldest_standard_of_torch(release) <= standard), None)
        if older and self._spec.managed:
            self._build.remedies["matrix.torch"] = older
            steps.insert(0, f'use torch "{older}"')
        return f"The build passes {flag}, and this torch needs C++{needed}; {', or '.join(steps)}."

    def _toolkit(self, log: str) -> str | None:
        absent = "\n".join(_ABSENT_LINE.findall(log))
        libraries = libraries_named_in(absent)
        lacking = [name for name in libraries if name not in self._job.environment.cuda_libraries]
        if lacking and not self._spec.managed:
            return f"The toolkit here lacks {lacking[-1]}; install it."
        if lacking:
            self._build.remedies["environment.cuda_libraries"] = lacking[-1:]
            return f'The toolkit here lacks {lacking[-1]}; add "{lacking[-1]}" to environment.cuda_libraries.'
        if libraries or re.search(
            r"/bin/nvcc\b.*(not found|No such file)|\bcuda(_runtime)?\.h: No such|-lcudart\b", absent
        ):
            step = self._add(self._found.places) or "have it take the toolkit from $CUDA_HOME"
            return f"The build looks for the CUDA toolkit in a place of its own; {step}."
        return None

    def _module(self, log: str) -> str | None:
        if not (match := re.search(r"No module named '([\w.]+)'", log)):
            return None
        return f"The build needs the Python module {match[1]}; {self.to_get_module(match[1])}."

    def to_get_module(self, module: str) -> str:
        """Return the step that makes a missing Python module importable."""
        top = module.partition(".")[0]
        if top == "torch" and not self._spec.torch:
            self._build.remedies["matrix.torch"] = TORCH_RELEASES[0] if self._spec.managed else "system"
            return "add a torch version under [matrix]"
        if top == "torch":
            return f"torch {self._spec.torch} has no such module, so choose another version"
        if any((self._files.folder / parent / top).is_dir() for parent in (".", "src")):
            return "it is the project's own, so check that git tracks it, or that the build makes it"
        if not self._spec.managed:
            return "install it for the python3 on PATH"
        declared = versions.requirements_among(self._found.build_requirements + self._found.run_requirements)
        package = package_of(module) or str(declared.get(canonicalize_name(top), ""))
        installed = versions.requirements_among(self._job.environment.pip)
        if any(name in installed for name in (canonicalize_name(top), *versions.requirements_among([package]))):
            return "its package is installed, so try another version of that"
        if not package:
            return "add its package to environment.pip"
        self._build.remedies["environment.pip"] = [package]
        return f"add {toml(package)} to environment.pip"

    def _header(self, log: str) -> str | None:
        if not (match := _MISSING_HEADER.search(log)):
            return None
        if re.match(r"(torch|ATen|c10)/", match[1]) and not self._spec.torch:
            return f"The header {match[1]} is missing; {self.to_get_module('torch')}."
        if empty := self._files.empty_submodules:
            return (
                f"The header {match[1]} is missing; check its name, or check out {', '.join(empty)}, which may hold it."
            )
        return f"The header {match[1]} is missing; install what provides it, or check that git does not ignore it."

    def _targets(self, log: str) -> str | None:
        match = re.search(r"Unsupported gpu architecture '(\w+)'", log)
        packages = self._build.packages_by_target
        if match and (package := packages.get(match[1]) or packages.get(match[1].replace("compute_", "sm_"))):
            step = "set TORCH_CUDA_ARCH_LIST before find_package" if package == "Torch" else "tell it which to build"
            added = ", ".join(in_order(target for target in packages if packages[target] == package))
            return f"find_package({package}) adds its own targets, {added}. This nvcc cannot build {match[1]}; {step}."
        if match and self._spec.withheld:  # the recipe has no say in a build that is made as the project asks
            return f"The project asks for {match[1]}, which this nvcc cannot build."
        if match and not self._spec.impose_archs:
            self._build.remedies["project.impose_archs"] = True
            lists = "" if self._spec.gencode else "give a list in [matrix.archs] and "
            if lists:
                self._build.remedies["matrix.archs"] = {"ampere": "8.0"}
            return (
                f"The project asks for {match[1]}, which this nvcc cannot build; "
                f"{lists}set impose_archs = true under [project], or change CUDA."
            )
        return None

    def _add(self, settings: Settings) -> str | None:
        """Return the step of adding those of the settings that the recipe lacks, or None if it has them all."""
        spec = self._spec
        if spec.withheld:
            return None
        given = " ".join([*spec.args, *spec.env.values(), spec.command or ""])
        env = {name: value for name, value in settings.env.items() if name not in spec.env and f"{name}=" not in given}
        args = [word for word in settings.args if word.partition("=")[0] not in given]
        if "CMAKE_ARGS" in settings.env and "CMAKE_ARGS" in spec.env:
            lacking = [word for word in settings.env["CMAKE_ARGS"].split() if word.partition("=")[0] not in given]
            return f"add {' '.join(lacking)} to CMAKE_ARGS in project.env" if lacking else None
        steps = []
        if env:
            self._build.remedies["project.env"] = env
            steps.append(f"add {toml(env)[2:-2]} to project.env")
        if args and spec.system == self._found.build:
            self._build.remedies["project.args"] = args
            steps.append(f"add {toml(args)[1:-1]} to project.args")
        elif args and spec.system == "command":
            steps.append(f"add {' '.join(args)} to the command")
        return " and ".join(steps) or None
