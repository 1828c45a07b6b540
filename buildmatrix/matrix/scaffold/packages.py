"""The pip packages that a project's imports stand for."""

import re

from buildmatrix.matrix.scaffold.project_files import ProjectFiles

_NAMED_OTHERWISE = {
    "Cython": "cython", "PIL": "pillow", "cv2": "opencv-python-headless", "git": "gitpython", "yaml": "pyyaml",
    "pkg_resources": "setuptools<81", "skbuild": "scikit-build", "skimage": "scikit-image", "sklearn": "scikit-learn",
}  # fmt: skip
# Only these are installed on the strength of an import. Any other name may be a stranger's on the index.
_WELL_KNOWN = {
    *_NAMED_OTHERWISE, "einops", "jinja2", "matplotlib", "nanobind", "numpy", "pandas", "psutil", "pybind11",
    "requests", "rich", "scipy", "setuptools_scm", "six", "toml", "tomli", "tqdm", "versioneer",
}  # fmt: skip


def package_of(module: str) -> str | None:
    """Return the package that provides a module, if it is a well-known one."""
    top = module.partition(".")[0]
    return _NAMED_OTHERWISE.get(top, top) if top in _WELL_KNOWN else None


def mention_of(requirement: str) -> str:
    """Return a pattern for where build files ask for a package, or import it."""
    modules = [module for module, package in _NAMED_OTHERWISE.items() if package == requirement]
    return rf"(?i)\b(?:{'|'.join([*modules, re.split(r'[^A-Za-z0-9_-]', requirement)[0]])})\b"


def imported_packages(text: str, files: ProjectFiles) -> list[str]:
    """Return the well-known packages that some Python code imports, less those that the project has a module for."""
    modules = re.findall(r"^\s*(?:from|import) (\w+)", text, re.MULTILINE)
    foreign = [name for name in modules if not any((files.folder / own).exists() for own in (name, f"{name}.py"))]
    return list(dict.fromkeys(filter(None, map(package_of, foreign))))
