"""The files that each image stage copies: the same locks that the local backend installs from."""

import os
import re
import shlex
import shutil
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute.backends.docker.dockerfile import ROOT, render_dockerfile, stages_of
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job, environment_of, make_job, make_spec, snapshot_of
from buildmatrix.execute.scratch import scratch_folder
from buildmatrix.execute.toolchains.conda import MICROMAMBA, CondaPackages, tools_of, trust
from buildmatrix.execute.toolchains.pip import INSTALL_OPTIONS, WARM_UP, Package, PipPackages
from buildmatrix.execute.trees.listing import OUT_MARKER, list_files
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.matrix.variant import Variant
from buildmatrix.worker.spec import Home

_LOCKS = f"{ROOT}/locks"
_INSTALL_CONDA = f"""set -eu
export MAMBA_ROOT_PREFIX=/tmp/mamba SSL_CERT_FILE={_LOCKS}/python/ca.pem
{_LOCKS}/python/micromamba create --yes --quiet --no-rc --no-pyc --ssl-verify "$SSL_CERT_FILE" \\
    --prefix {ROOT}/NAME --file {_LOCKS}/NAME/conda.lock
rm -rf /tmp/mamba
"""
_MAKE_VENV = f"{ROOT}/python/bin/python -m venv {ROOT}/venv\n"
_INSTALL_PIP = f"""set -eu
cd {_LOCKS}/NAME
{ROOT}/venv/bin/python -m pip install {" ".join(INSTALL_OPTIONS)} --no-cache-dir --cert {_LOCKS}/python/ca.pem \\
    -r requirements.txt
"""
_WARM_UP = f"{ROOT}/venv/bin/python -c {shlex.quote(WARM_UP)}\n"
_PACKAGES = "packages"  # the folder of the Python packages other than torch and its libraries


class ImageContext:
    """The folders of one job's build context, one for each stage."""

    def __init__(self, cache: Cache, job: Job) -> None:
        self._job, self._conda = job, CondaPackages(cache)
        self._pip = PipPackages(cache, self._conda, job)
        self._tools = tools_of(job) if job.spec.managed else {}
        stages = stages_of(render_dockerfile(job.variant, job.spec, job.environment), job.environment.template)
        # In a template without this stage, the one for Python installs all packages.
        self._has_packages_stage = job.spec.managed and any(stage.copies(_PACKAGES) for stage in stages)
        trust(job.environment.ca_bundle)

    @property
    def folders(self) -> list[str]:
        """Return the folders' names."""
        return [*self._tools, *([_PACKAGES] if self._has_packages_stage else []), "variant"]

    def title(self, folder: str) -> str:
        """Return the name that progress messages give to a folder's tools."""
        if folder == _PACKAGES:
            return self._pip.title
        torch = self._job.spec.torch if folder == "python" else None
        return self._tools[folder].title + (f" and torch {torch}" if torch else "")

    def identity(self, folder: str) -> str:
        """Return a key for a folder's content. It is known without writing the folder, which may take gigabytes."""
        if folder == "variant":
            return self._job.identity
        conda = self._conda.explicit_list(self._tools[folder]) if folder in self._tools else None
        packages = self._packages_in(folder)
        pip = self._pip.identity() if any(package.is_direct for package in packages) else None
        return key_of(conda, self._script(folder), [package.pin for package in packages], pip)

    def write(self, folder: str, context: Path) -> None:
        """Write one folder into a context."""
        path = context / folder
        if folder == "variant":
            self._job.write_home(path)
            return
        path.mkdir(parents=True)
        (path / "install.sh").write_text(self._script(folder))
        if folder in self._tools:
            (path / "conda.lock").write_text(self._conda.explicit_list(self._tools[folder]))
        if folder == "python":
            shutil.copy(self._conda.prefix(MICROMAMBA) / "bin/micromamba", path)
            (path / "ca.pem").write_text(self._certificates())
        if packages := self._packages_in(folder):
            self._pip.fetch_private(packages, path / "wheels")
            lines = [f"{package.name} @ {package.public_url}" for package in packages if package.public_url]
            lines += [f"./wheels/{wheel.name}" for wheel in sorted(path.glob("wheels/*.whl"))]
            (path / "requirements.txt").write_text("\n".join(lines) + "\n")

    def _packages_in(self, folder: str) -> list[Package]:
        if folder == _PACKAGES:
            return [package for package in self._pip.lock() if not package.is_shared]
        if folder == "python":
            return [package for package in self._pip.lock() if package.is_shared or not self._has_packages_stage]
        return []

    def _script(self, folder: str) -> str:
        is_last_with_packages = folder == (_PACKAGES if self._has_packages_stage else "python")
        steps = [
            _INSTALL_CONDA.replace("NAME", folder) if folder in self._tools else "",
            _MAKE_VENV if folder == "python" else "",
            _INSTALL_PIP.replace("NAME", folder) if self._packages_in(folder) else "",
            _WARM_UP if is_last_with_packages else "",
        ]
        return "".join(steps)

    def _certificates(self) -> str:
        """Return the certificates to trust, and nothing else: a bundle may hold a private key too."""
        default = self._conda.prefix(self._tools["python"]) / "ssl/cacert.pem"
        named = (os.environ.get(name, "") for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"))
        text = next((Path(path) for path in named if os.path.isfile(path)), default).read_text(errors="replace")
        return "\n".join(re.findall(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", text, re.DOTALL)) + "\n"


def dockerfile_of(file: RecipeFile, variant: Variant) -> str:
    """Return a variant's Dockerfile. This needs no network and installs nothing."""
    has_cuda = any(name.endswith(".cu") for name in list_files(file.source))
    return render_dockerfile(variant, make_spec(file, variant, has_cuda), environment_of(file, variant))


def write_context(file: RecipeFile, variant: Variant, destination: Path) -> None:
    """Write all that `docker build` needs for a variant into a new folder."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination}: is not empty. Give --context a new folder.")
    cache = Cache()
    with scratch_folder(cache) as scratch:
        job = make_job(file, variant, snapshot_of(file, scratch))
        context = ImageContext(cache, job)
        for folder in context.folders:
            context.write(folder, destination.absolute())
    (destination / OUT_MARKER).touch()
    Home(destination / "variant").built_by_hand.touch()
    (destination / "Dockerfile").write_text(render_dockerfile(variant, job.spec, job.environment))
