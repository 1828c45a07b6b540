"""Finds out which of a project's build files is the one that builds its CUDA code."""

import re
import shlex
from pathlib import PurePosixPath

from buildmatrix.errors import InputError
from buildmatrix.matrix.scaffold.cmake_projects import cmake_project
from buildmatrix.matrix.scaffold.findings import Findings, Settings
from buildmatrix.matrix.scaffold.import_projects import import_project
from buildmatrix.matrix.scaffold.make_projects import make_project
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.matrix.scaffold.python_projects import builds_an_extension, python_project
from buildmatrix.worker.building.side_products import is_side_product

_BUILD_FILES = ("setup.py", "CMakeLists.txt", "Makefile", "makefile")  # in a subfolder, the first kind is preferred
_MENTIONS_CUDA = re.compile(r"cuda|nvcc|\.cu\b", re.IGNORECASE)
_REACHES_ABOVE = re.compile(r"""\.\./|["']\.\.["']|\.parent\.parent|\.parents\[|dirname\([^\n]*dirname\(|pardir""")


def examine(files: ProjectFiles) -> Findings:
    """Return how a project is built. Raises InputError if it has no build of a known kind."""
    top = _build_at_top(files)
    if top and (not files.has_cuda or _MENTIONS_CUDA.search(top.text)):
        return top
    below = _build_in_subfolder(files)
    # A package that has a setup.py may compile at import too, as its last resort.
    is_a_package = below is not None and below.uses_torch and not is_side_product(below.command or below.source)
    found = (below if is_a_package else import_project(files) or below) or top
    if found:
        return found
    if files.setup or files.pyproject.get("build-system"):
        return python_project("setuptools" if files.setup else "wheel", files)
    raise InputError(
        f"{files.folder}: has no setup.py, pyproject.toml, CMakeLists.txt or Makefile, and no module whose import, or "
        "a plain function of it, calls cpp_extension.load. Name the folder that does, or write a recipe with "
        'build = "command".'
    )


def _build_at_top(files: ProjectFiles) -> Findings | None:
    backend = files.pyproject.get("build-system", {}).get("build-backend", "")
    if backend.startswith(("scikit_build_core", "mesonpy")) or "skbuild" in files.setup:
        found = python_project("wheel", files)
        found.text += files.text("meson.build")
        return found
    if builds_an_extension(files):
        return python_project("setuptools", files)
    kinds = [cmake_project(files) if files.cmake else None, make_project(files) if files.makefile else None]
    found_kinds = [found for found in kinds if found]
    return next((found for found in found_kinds if _MENTIONS_CUDA.search(found.text)), next(iter(found_kinds), None))


def _build_in_subfolder(files: ProjectFiles) -> Findings | None:
    """Return the findings for the shallowest build below the top that is for CUDA code."""
    names = [name for name in files.named(*_BUILD_FILES) if "/" in name and _MENTIONS_CUDA.search(files.text(name))]
    names.sort(key=lambda name: (is_side_product(name), name.count("/"), _BUILD_FILES.index(PurePosixPath(name).name)))
    folders = list(dict.fromkeys(str(PurePosixPath(name).parent) for name in names))
    for folder in folders:
        if found := _build_at_top(ProjectFiles(files.folder / folder)):
            found.other_builds = [other for other in folders if not PurePosixPath(other).is_relative_to(folder)]
            return _from_the_top(found, folder)
    return None


def _from_the_top(found: Findings, folder: str) -> Findings:
    """Return a subfolder's findings for a recipe at the top. Its build may read files above it."""
    if found.build in ("cmake", "make"):
        found.places = Settings(args=[f"-S{folder}" if found.build == "cmake" else f"-C{folder}"]) + found.places
    elif found.build == "command":
        found.command = f"make -C {shlex.quote(folder)}"
    elif found.build == "setuptools" and _REACHES_ABOVE.search(found.text):
        found.build = "command"
        setup = shlex.join(["python3", "setup.py", "build_ext", "--inplace", *found.switches.args])
        found.command, found.switches.args = f"cd {shlex.quote(folder)} && {setup}", []
    else:
        found.source = folder
    return found
