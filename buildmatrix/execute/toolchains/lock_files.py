"""The exact packages behind a build, as files for the run folder."""

from buildmatrix.execute.cache import Cache
from buildmatrix.execute.job import Job
from buildmatrix.execute.toolchains.conda import CondaPackages, tools_of
from buildmatrix.execute.toolchains.pip import PipPackages


def lock_files(cache: Cache, job: Job) -> dict[str, str]:
    """Return the text of each lock file by its name. System tools have none."""
    if not job.spec.managed:
        return {}
    conda = CondaPackages(cache)
    files = {f"{name}.lock": conda.explicit_list(tool) for name, tool in tools_of(job).items()}
    return {**files, "requirements.txt": PipPackages(cache, conda, job).pins()}
