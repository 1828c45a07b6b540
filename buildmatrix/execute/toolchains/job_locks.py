"""The exact packages of all a job's tools, with which it can be built alike elsewhere or later."""

from dataclasses import asdict

from buildmatrix.execute.cache import Cache
from buildmatrix.execute.job import Job
from buildmatrix.execute.toolchains.conda import CondaPackages, tools_of, trust
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.execute.toolchains.pip import PipPackages
from buildmatrix.execute.toolchains.stored_locks import Packages

Locks = dict[str, Packages]  # by tool


def locks_of(job: Job, cache: Cache) -> dict[str, Packages]:
    """Return the packages of each tool, and under "pip" the Python ones. A job with system tools has none."""
    if not job.spec.managed:
        return {}
    trust(job.environment.ca_bundle)
    conda = CondaPackages(cache)
    try:
        locks = {name: conda.lock(tool) for name, tool in tools_of(job).items()}
        return locks | {"pip": [asdict(package) for package in PipPackages(cache, conda, job).lock()]}
    except ToolchainError:
        return {}  # the build meets the same error, and records it


def lasting_locks(job: Job, cache: Cache) -> Locks:
    """Return the locks of a job from which it could be built again another day."""
    locks = locks_of(job, cache)
    if any(package["is_direct"] for package in locks.get("pip", [])):
        del locks["pip"]  # it needs files that will be gone
    return locks


def lock_files(cache: Cache, job: Job) -> dict[str, str]:
    """Return the text of each lock file for the run folder, by its name. System tools have none."""
    if not job.spec.managed:
        return {}
    conda = CondaPackages(cache)
    files = {f"{name}.lock": conda.explicit_list(tool) for name, tool in tools_of(job).items()}
    return {**files, "requirements.txt": PipPackages(cache, conda, job).pins()}
