"""Finds out which of a project's build files is the one that builds its CUDA code."""

import re
import shlex

from buildmatrix.errors import InputError
from buildmatrix.matrix.scaffold.cited_text import CitedText
from buildmatrix.matrix.scaffold.conditions import is_for_another_platform
from buildmatrix.matrix.scaffold.findings import Findings, Settings
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.matrix.scaffold.release_job import follow_the_release, release_job
from buildmatrix.matrix.scaffold.systems.cmake_projects import cmake_project
from buildmatrix.matrix.scaffold.systems.import_projects import import_project
from buildmatrix.matrix.scaffold.systems.make_code import MAKEFILES
from buildmatrix.matrix.scaffold.systems.make_projects import make_project
from buildmatrix.matrix.scaffold.systems.python_projects import builds_an_extension, python_project
from buildmatrix.worker.building.products.side_products import is_side_product

_BUILD_FILES = ("setup.py", "pyproject.toml", "CMakeLists.txt", *MAKEFILES)
_MENTIONS_CUDA = re.compile(r"cuda|nvcc|\.cu\b", re.IGNORECASE)
_CMAKE_COMPILES_CUDA = re.compile(r"(?i)\.cu\b|cuda_add_|(?:project|language)\s*\([^)]*(?:\bCUDA\b|\$\{\w*lang)")
_MAY_BUILD_CUDA = re.compile(r"(?i)cuda|nvcc|\.cu\b|backend-path")  # a backend of the project's own may do anything
_REACHES_ABOVE = re.compile(r"""\.\./|["']\.\.["']|\.parent\.parent|\.parents\[|dirname\([^\n]*dirname\(|pardir""")


def examine(files: ProjectFiles) -> Findings:
    """Return how a project is built. Raises InputError if it has no build of a known kind."""
    found = _main_build(files)
    read = found.code_for(found.facts)
    for folder, place in _candidates(files).items():
        is_part_of_it = folder == found.folder or any(name.startswith(f"{folder}/") for name in read)
        is_listed = any(folder.startswith(f"{other}/") for other in found.other_builds)
        if not is_part_of_it and not is_listed and not is_side_product(folder) and not is_for_another_platform(folder):
            found.other_builds[folder] = place
    return found


def _main_build(files: ProjectFiles) -> Findings:
    top = _build_at_top(files, files)
    if top and (not files.has_cuda or _builds_cuda(top)):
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


def _builds_cuda(found: Findings) -> bool:
    """Return whether a build, once its switches are set, has to do with CUDA."""
    sign = _CMAKE_COMPILES_CUDA if found.build == "cmake" else _MENTIONS_CUDA
    return bool(found.switches or sign.search(found.code_for(found.facts).text))


def _build_at_top(files: ProjectFiles, project: ProjectFiles) -> Findings | None:
    backend = files.pyproject.get("build-system", {}).get("build-backend", "")
    if re.search("scikit_build_core|mesonpy", backend) or "skbuild" in files.setup:
        kinds = [python_project("wheel", files)]
    elif builds_an_extension(files):
        kinds = [python_project("setuptools", files)]
    else:
        kinds = [cmake_project(files)] if files.text("CMakeLists.txt") else []
        kinds += [make_project(files)] if any(map(files.text, MAKEFILES)) else []
    found = next(filter(_builds_cuda, kinds), next(iter(kinds), None))
    if found:
        follow_the_release(found, release_job(project))
    return found


def _candidates(files: ProjectFiles) -> dict[str, str]:
    """Return the subfolders that may have a build of CUDA code, with a place for each. The most kernels come first."""
    places: dict[str, str] = {}
    for name in files.named(*_BUILD_FILES):
        folder = name.rpartition("/")[0]
        if folder and (place := CitedText({name: files.text(name)}).place_of(_MAY_BUILD_CUDA)):
            places.setdefault(folder, place)
    kernels = [name for name in files.named("*.cu") if not is_side_product(name)]

    def rank(folder: str) -> tuple[bool, int, int, bool]:
        held = sum(name.startswith(f"{folder}/") for name in kernels)
        return is_side_product(folder), -held, folder.count("/"), not files.text(f"{folder}/setup.py")

    return {folder: places[folder] for folder in sorted(places, key=rank)}


def _build_in_subfolder(files: ProjectFiles) -> Findings | None:
    for folder in _candidates(files):
        if found := _build_at_top(ProjectFiles(files.folder / folder, folder), files):
            return _from_the_top(found, folder)
    return None


def _from_the_top(found: Findings, folder: str) -> Findings:
    """Return a subfolder's findings for a recipe at the top. Its build may read files above it."""
    found.folder = folder
    if found.build in ("cmake", "make"):
        argument = f"-S{folder}" if found.build == "cmake" else f"-C{folder}"
        found.places = Settings(args=[argument], cited={argument: found.place}) + found.places
    elif found.build == "command":
        found.command = f"make -C {shlex.quote(folder)}"
    elif found.build == "setuptools" and _REACHES_ABOVE.search(found.text):
        found.build = "command"
        setup = shlex.join(["python3", "setup.py", "build_ext", "--inplace", *found.switches.args])
        found.command, found.switches.args = f"cd {shlex.quote(folder)} && {setup}", []
    elif found.build == "wheel" and _REACHES_ABOVE.search(found.text):
        found.build = "command"
        found.command = f"python3 -m pip wheel --no-build-isolation --no-deps -w dist {shlex.quote(f'./{folder}')}"
    else:
        found.source = folder
    return found
