"""The suite as a value: its files, read once, their place in the project, and the recipe's settings for it."""

import ast
import base64
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute.git import git
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.requirements import local_requirement
from buildmatrix.execute.timing.suites.pytest_settings import file_patterns, find_settings, settings_for_timing
from buildmatrix.execute.timing.suites.shared_files import Sharing
from buildmatrix.matrix.recipe import Bench
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.worker.protocol import PYTEST_SETTINGS, StoreSuite

MAX_SUITE_BYTES = 256 << 20
_NO_SCRIPT = "source"
_MAY_HOLD_A_TEST = re.compile(rb"\btest|Test|import \*")


@dataclass(frozen=True)
class Layout:
    """Where the suite's surroundings are. Like `Suite.files`, these are paths from a folder that holds them all."""

    source: str | None = None  # None: far from the suite, or not known
    rootdir: str | None = None  # pytest's; None: the suite's folder
    start: str = "."  # the working folder
    whole: list[str] = field(default_factory=list)  # folders of which every file is the suite's


@dataclass(frozen=True)
class Checkout:
    """The user's working files on this machine, from which no variant may take code. It is never stored."""

    top: Path
    source: Path


@dataclass(frozen=True)
class Suite:
    """The tests that every variant runs, with their helpers, conftest.py files and pytest settings."""

    name: str  # the path of its file or folder
    files: dict[str, bytes]
    settings: Bench
    layout: Layout = field(default_factory=Layout)
    checkout: Checkout | None = None
    # Shared files that may be project code, from the top of the repository. They are not stored.
    possible_code: list[str] = field(default_factory=list)

    @property
    def has_no_tests(self) -> bool:
        """Return whether it is certain, without running pytest, that a suite of pytest's has nothing to collect."""
        modules = {name: content for name, content in self.files.items() if name.endswith(".py")}
        settings = b"".join(content for name, content in self.files.items() if name.endswith(PYTEST_SETTINGS))
        if self.settings.command or any(b"pytest_collect_" in content for content in modules.values()):
            return False
        own = tomllib.loads(settings.decode()).get("tool", {}).get("pytest", {}).get("ini_options", {})
        patterns = file_patterns(own)
        tests = [
            content for name, content in modules.items() if name == self.name or any(map(Path(name).match, patterns))
        ]
        has_own_names = "python_functions" in own or "python_classes" in own
        return not any(has_own_names or _MAY_HOLD_A_TEST.search(content) for content in tests)

    @property
    def digest(self) -> str:
        """Return a key that changes with its files or its command."""
        return key_of((self.files, self.settings.command))

    def benchmark_names(self) -> list[str]:
        """Return the test functions that ask for `benchmark`, from the suite's text alone and so without parameters."""
        return list(self.benchmark_digests())

    def benchmark_digests(self) -> dict[str, str]:
        """Return a digest of each benchmark's marks and body, which stays when it is renamed or moved."""
        folder = Path(self.name).parent if self.name in self.files else Path(self.name)
        digests: dict[str, str] = {}
        for name, content in self.files.items():
            path = Path(name)
            if path.suffix == ".py" and path.is_relative_to(folder) and not self.settings.command:
                with suppress(SyntaxError, ValueError):
                    digests.update(_benchmarks_in(ast.parse(content).body, str(path.relative_to(folder))))
        return digests

    def request(self) -> StoreSuite:
        """Return the request that hands this suite to a variant's agent."""
        return StoreSuite(
            name=self.name,
            files={name: base64.b64encode(content).decode() for name, content in self.files.items()},
            source=self.layout.source,
            rootdir=self.layout.rootdir,
            start=self.layout.start,
            whole=self.layout.whole,
            checkout=str(self.checkout.top) if self.checkout else None,
            checkout_source=str(self.checkout.source) if self.checkout else None,
        )


def _benchmarks_in(statements: list[ast.stmt], place: str) -> Iterator[tuple[str, str]]:
    for node in statements:
        if isinstance(node, ast.ClassDef):
            yield from _benchmarks_in(node.body, f"{place}::{node.name}")
        elif isinstance(node, ast.FunctionDef) and node.name.startswith("test"):
            is_reference = any("reference" in ast.unparse(mark) for mark in node.decorator_list)
            if not is_reference and any(argument.arg == "benchmark" for argument in node.args.args):
                yield f"{place}::{node.name}", key_of(*map(ast.unparse, [*node.decorator_list, *node.body]))


def suite_of(file: RecipeFile) -> Suite | None:
    """Read the suite that a recipe in the user's checkout names, if it names one."""
    checkout = _checkout_of(file)
    suite = _read_suite(file, checkout.top)
    return suite and replace(suite, checkout=checkout)


def require_tests(file: RecipeFile, suite: Suite | None) -> None:
    """Refuse a suite that has no tests, before anything is built for it."""
    if suite and suite.has_no_tests:
        raise InputError(
            f"{file.path}: bench.suite: {suite.name} has no tests. Name its files test_*.py and its functions test_*, "
            "or run a script with bench.command."
        )


def base_suite_of(base: RecipeFile, tree: Path, head: RecipeFile) -> Suite | None:
    """Read the suite of a recipe that points into `tree`, another commit's files. `head` is the checkout's recipe."""
    checkout = _checkout_of(head)
    if base.suite and base.suite == head.suite:  # the commit has none of its own
        return suite_of(head)
    suite = _read_suite(base, tree.resolve())
    return suite and replace(suite, checkout=checkout)


def edited_shared_code(suite: Suite | None, base_tree: Path, head_tree: Path) -> list[str]:
    """Return the suite's possible project code that differs between two sides' files."""

    def content(path: Path) -> bytes | None:
        return path.read_bytes() if path.is_file() else None

    names = suite.possible_code if suite else []
    return [name for name in names if content(base_tree / name) not in (None, content(head_tree / name))]


def _checkout_of(file: RecipeFile) -> Checkout:
    if repository := git(file.source, "rev-parse", "--show-toplevel"):
        return Checkout(Path(repository).resolve(), file.source)
    beside_recipe = file.locate(".")
    return Checkout(beside_recipe if file.source.is_relative_to(beside_recipe) else file.source, file.source)


def _read_suite(file: RecipeFile, top: Path) -> Suite | None:
    """Read a suite as pytest would find it, looking no higher than `top` for its settings and conftest.py files."""
    if not file.recipe.bench:
        return None
    if not file.suite:  # a command that names no script of its own
        return Suite(_NO_SCRIPT, {}, file.recipe.bench, Layout(source=_NO_SCRIPT, start=_NO_SCRIPT))
    suite, source = file.suite, file.source
    folder = suite if suite.is_dir() else suite.parent
    project = _project_folder(file, folder, top)
    found = find_settings(_up_to(folder, top if folder.is_relative_to(top) else project))
    rootdir, settings = found or (project, {})

    sharing = Sharing(source, _dependencies(file, folder), file_patterns(settings))
    paths, whole = sharing.of_folder(suite) if suite.is_dir() else (sharing.with_helpers(suite), [])
    for above in _up_to(folder, rootdir):
        if (above / "conftest.py").is_file():
            paths |= sharing.with_helpers(above / "conftest.py")
        if (above / "__init__.py").is_file() and not above.is_relative_to(source):
            paths.add(above / "__init__.py")

    outermost = Path(os.path.commonpath([project, rootdir]))
    root = outermost if source.is_relative_to(outermost) else outermost.parent
    tops = {place for place in (project, rootdir, source, file.locate(".")) if place.is_relative_to(outermost)}
    paths |= sharing.imported_helpers(paths, tops)

    def placed(path: Path) -> str:
        return str(path.relative_to(root))

    files = {placed(path): content for path, content in _read_files(suite, paths).items()}
    if found:
        code = b"\n".join(content for name, content in files.items() if name.endswith(".py"))
        files[placed(rootdir / PYTEST_SETTINGS)] = settings_for_timing(settings, code.decode(errors="replace"))
    beside_recipe = file.locate(".")
    start = beside_recipe if folder.is_relative_to(beside_recipe) else project
    runs_in = placed(start) if source.is_relative_to(project) else "."
    if file.recipe.bench.command and file.command_folder.is_relative_to(root):
        runs_in = placed(file.command_folder)
    layout = Layout(
        source=placed(source) if source.is_relative_to(root) else None,
        rootdir=placed(rootdir),
        start=runs_in,
        whole=[placed(path) for path in whole],
    )
    doubtful = sharing.possible_code(paths, suite, outermost)
    possible_code = [str(path.relative_to(top)) for path in doubtful if path.is_relative_to(top)]
    return Suite(placed(suite), files, file.recipe.bench, layout, possible_code=possible_code)


def _project_folder(file: RecipeFile, folder: Path, top: Path) -> Path:
    """Return the outermost folder that is the project's and holds the suite's folder."""
    candidates = [folder, file.source, file.locate(".")]
    if folder.is_relative_to(top):
        candidates.append(Path(os.path.commonpath([folder, file.source])))
    return Path(os.path.commonpath([candidate for candidate in candidates if folder.is_relative_to(candidate)]))


def _up_to(folder: Path, last: Path) -> list[Path]:
    return [above for above in (folder, *folder.parents) if above.is_relative_to(last)]


def _dependencies(file: RecipeFile, folder: Path) -> list[Path]:
    """Return the paths that environment.pip installs, apart from any that holds the suite's folder."""
    requirements = filter(None, map(local_requirement, file.recipe.environment.pip))
    paths = [file.locate(requirement.path) for requirement in requirements]
    return [path for path in paths if not folder.is_relative_to(path)]


def _read_files(suite: Path, paths: set[Path]) -> dict[Path, bytes]:
    if sum(path.stat().st_size for path in paths) > MAX_SUITE_BYTES:
        raise InputError(
            f"{suite}: a suite may hold at most 256 MiB. Give it a folder of its own, or generate its data."
        )
    return {path: path.read_bytes() for path in sorted(paths)}
