"""Tells the suite's files, which all variants share, from the project's code, of which each runs its own.

A file that could be either counts as the project's: sharing it would hide a change in it.
"""

import ast
import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from buildmatrix.execute.trees.listing import list_files

_NAMED_FOR_TESTS = re.compile(r"(.*[-_])?(tests?|bench|benches|benchmarks?|perf|suites?)", re.IGNORECASE)
_NAMED_FOR_CODE = ("src", "lib", "python")
_DOTTED_NAME = re.compile(r"\w{1,100}(\.\w{1,100}){1,10}", re.ASCII)
_HELPER_FOLDERS = ("tests", "test")
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".pyx")


def is_suites_own(folder: Path, source: Path) -> bool:
    """Tell whether a folder that the recipe names as the suite holds nothing of the project's code."""
    if not folder.is_dir() or source.is_relative_to(folder):
        return False
    if not folder.is_relative_to(source) or _NAMED_FOR_TESTS.fullmatch(folder.name):
        return True
    return not _looks_like_code(folder) and not _is_imported(folder, source)


def _looks_like_code(folder: Path) -> bool:
    """Tell whether a folder's name or files are those of project code."""
    if folder.name in _NAMED_FOR_CODE or (folder / "__init__.py").exists() or any(folder.glob("*/__init__.py")):
        return True
    files = [folder / name for name in list_files(folder)]
    names = {file.name for file in files}
    for file in files:
        tests_of_it = {f"test_{file.stem}.py", f"{file.stem}_test.py", f"bench_{file.stem}.py"}
        if file.suffix in _COMPILED or (file.suffix == ".py" and tests_of_it & names):
            return True
    return False


def _is_imported(folder: Path, source: Path) -> bool:
    """Tell whether a module outside a folder of the source imports it by name, as a package without `__init__.py`."""
    parts = folder.relative_to(source).parts
    spellings = tuple(".".join(parts[start:]) + "." for start in range(len(parts)))
    word = os.fsencode(folder.name)
    for module in (source / name for name in list_files(source)):
        is_outside = module.suffix == ".py" and not module.is_relative_to(folder)
        may_import = is_outside and module.is_file() and word in module.read_bytes()
        if may_import and any(f"{name.lstrip('.')}.".startswith(spellings) for name in _imports_of(module)):
            return True
    return False


@dataclass(frozen=True)
class Sharing:
    """Finds the shared files of one project. All paths are absolute."""

    source: Path
    dependencies: list[Path]  # the folders that environment.pip installs, of which each side has its own
    patterns: list[str]  # of test files

    def of_folder(self, suite: Path) -> tuple[set[Path], list[Path]]:
        """Return the files of a suite that is a folder, and the folders of which every file is the suite's."""
        files = self._files_under(suite)
        if is_suites_own(suite, self.source):
            whole = [suite]
        else:
            tests = [path for path in files if self._is_test(path)]
            around_tests = {folder for path in tests for folder in path.parents if suite in folder.parents}
            whole = sorted(
                folder
                for folder in around_tests
                if _NAMED_FOR_TESTS.fullmatch(folder.name) and not self.source.is_relative_to(folder)
            )
        shared = set()
        for path in files:
            target = path.resolve()  # a link to the project's code is the project's code
            is_apart = not target.is_relative_to(self.source) or any(map(target.is_relative_to, whole))
            if is_apart or self._is_test(path) or path.name == "conftest.py":
                shared.add(path)
        return shared, whole

    def with_helpers(self, file: Path) -> set[Path]:
        """Return a test file or a conftest.py, with what it imports or names beside it that is not project code."""
        folder = file.parent
        is_apart = is_suites_own(folder, self.source)
        if folder.is_relative_to(self.source) and not is_apart:
            return {file}
        found = {file}
        unread = [file]
        while unread:
            for name in _names_in(unread.pop()):
                if (folder / name).is_dir() and not is_apart and not _NAMED_FOR_TESTS.fullmatch(name):
                    continue  # a folder beside the source may be anything
                for path in self._files_under(folder / name):
                    target = path.resolve()
                    is_beside = folder.is_relative_to(self.source) and target.is_relative_to(folder)
                    if path not in found and (is_beside or not target.is_relative_to(self.source)):
                        found.add(path)
                        if path.suffix == ".py":
                            unread.append(path)
        return found

    def imported_helpers(self, shared: set[Path], roots: set[Path]) -> set[Path]:
        """Return what the shared files import, at any remove, from a `tests` or `test` folder of one of the roots."""
        folders = [root / name for root in roots for name in _HELPER_FOLDERS]
        folders = [folder for folder in folders if folder.is_dir() and not self.source.is_relative_to(folder)]
        found: set[Path] = set()
        unread = [path for path in shared if path.suffix == ".py"] if folders else []
        while unread:
            module = unread.pop()
            is_helper = any(map(module.is_relative_to, folders))
            wanted = _imported_files(module, {*roots, module.parent} if is_helper else roots)
            if is_helper:  # it may read data that lies beside it
                named = (path for name in _names_in(module) for path in self._files_under(module.parent / name))
                wanted |= {path for path in named if path.suffix != ".py"}
            for path in wanted - found - shared:
                # A link to the project's code is the project's code.
                is_inside = any(path.is_relative_to(f) and path.resolve().is_relative_to(f) for f in folders)
                if is_inside and path.is_file() and not any(map(path.is_relative_to, self.dependencies)):
                    found.add(path)
                    if path.suffix == ".py":
                        unread.append(path)
        return found

    def possible_code(self, shared: set[Path], suite: Path, project: Path) -> list[Path]:
        """Return the shared files that may be project code, in which a change goes unmeasured."""
        folder = suite if suite.is_dir() else suite.parent
        has_only_tests = is_suites_own(folder, self.source) and not _looks_like_code(folder)
        # What the tests import by its path from the source may be their workload, or the code that they time.
        by_path = {file for path in shared if path.suffix == ".py" for file in _imported_files(path, {self.source})}
        found = []
        for path in sorted(path for path in shared if path.is_relative_to(project)):
            is_with_tests = any(
                _NAMED_FOR_TESTS.fullmatch(above.name) for above in path.parents if project in above.parents
            )
            if self._is_test(path) or path.name == "conftest.py" or is_with_tests:
                continue
            is_outside = not path.is_relative_to(self.source) and not (has_only_tests and path.is_relative_to(folder))
            if is_outside or path in by_path:
                found.append(path)
        return found

    def _is_test(self, path: Path) -> bool:
        # A pattern that fits any module says nothing about which are tests.
        telling = [pattern for pattern in self.patterns if not fnmatchcase("module.py", pattern)]
        return path.suffix == ".py" and any(path.match(pattern) for pattern in telling if pattern)

    def _files_under(self, path: Path) -> list[Path]:
        paths = [path / name for name in list_files(path)] if path.is_dir() else [path]
        return [file for file in paths if file.is_file() and not any(map(file.is_relative_to, self.dependencies))]


def _nodes_of(module: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(module.read_bytes())))
    except (SyntaxError, ValueError):
        return []  # pytest says what is wrong with it


def _imports_of(module: Path) -> set[str]:
    """Return the dotted names that a module imports.

    A relative one keeps its leading dots. The last part of a name may be no module, but something in one.
    """
    names: set[str] = set()
    for node in _nodes_of(module):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            dots = "." * node.level
            package = f"{node.module}." if node.module else ""
            names.update(f"{dots}{package}{alias.name}" for alias in node.names)
    return names


def _possible_imports_of(module: Path) -> set[str]:
    """Return a module's imports, and its strings that may be dotted names, as in `pytest_plugins`."""
    values = [node.value for node in _nodes_of(module) if isinstance(node, ast.Constant)]
    return _imports_of(module) | {text for text in values if isinstance(text, str) and _DOTTED_NAME.fullmatch(text)}


def _imported_files(module: Path, roots: set[Path]) -> set[Path]:
    """Return the files that a module's imports would run if they exist, with these folders on `sys.path`."""
    files = set()
    for name in _possible_imports_of(module):
        plain = name.lstrip(".")
        level = len(name) - len(plain)
        for place in module.parents[level - 1 : level] if level else roots:
            files.add(place / "__init__.py")
            for part in plain.split("."):
                files.add(place / f"{part}.py")
                place /= part
                files.add(place / "__init__.py")
    return files


def _names_in(module: Path) -> set[str]:
    """Return the names of the files and folders beside a module that it imports, or spells in a string."""
    words: set[str] = set()
    for node in _nodes_of(module):
        if isinstance(node, ast.alias):
            words.update(node.name.split("."))
        elif isinstance(node, ast.ImportFrom) and node.module:
            words.update(node.module.split("."))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            words.update(node.value.split("/"))
    plain = {word for word in words if re.fullmatch(r"\w[\w.+-]{0,100}", word, re.ASCII)}
    return plain | {f"{word}.py" for word in plain}
