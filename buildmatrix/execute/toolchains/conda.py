"""Compilers, nvcc and Python from conda-forge: locked once, then installed without root."""

import asyncio
import json
import os
import platform
import re
from collections.abc import Coroutine
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.progress import say
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.execute.toolchains.installs import installed
from buildmatrix.execute.toolchains.stored_locks import stored_lock
from buildmatrix.matrix.cuda_libraries import package_of
from buildmatrix.matrix.toolkits import release_of, toolkits
from buildmatrix.worker.secrets import masked

CHANNEL = "conda-forge"
# The glibc of manylinux_2_28, which torch's wheels need too.
_GLIBC = "2.28"
_GCC_FOR_CLANG = 12  # the gcc whose libstdc++ headers clang uses
T = TypeVar("T")


@dataclass(frozen=True)
class CondaTool:
    """A set of conda packages that is installed into one prefix."""

    title: str
    specs: tuple[str, ...]
    locked: list[dict[str, Any]] | None = None
    optional_parts: tuple[str, ...] = ()  # those of the specs that may come from another minor release of CUDA


MICROMAMBA = CondaTool("micromamba", ("micromamba=2",))


def tools_of(job: Job) -> dict[str, CondaTool]:
    """Return the tools that a job needs, each by the name of the image stage that holds it."""
    return {name: replace(tool, locked=job.locks.get(name)) for name, tool in _wanted_tools(job).items()}


def _wanted_tools(job: Job) -> dict[str, CondaTool]:
    spec, python = job.spec, job.environment.python
    tools = {
        "python": CondaTool(f"Python {python}", (f"python={python}", "pip", "libstdcxx", "make", "ninja", "cmake"))
    }
    release = release_of(spec.cuda)
    if spec.uses_cuda and release:
        # Not cuda-nvcc, which would bring a gcc of its own.
        parts = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static", "cuda-cccl", "cuda-driver-dev")
        wanted = set(job.environment.cuda_libraries)
        if spec.torch and spec.system in ("cmake", "wheel"):
            wanted.add("nvrtc")  # torch's CMake package links it, whether or not the project uses it
        extras = tuple(map(package_of, sorted(wanted)))
        specs = (f"cuda-version={release[0]}.{release[1]}", *parts, *extras)
        tools["cuda"] = CondaTool(f"CUDA {spec.cuda}", specs, optional_parts=extras)
    version, sysroot = spec.compiler_version, f"sysroot_linux-64={_GLIBC}"
    git = ("git",) if spec.git_tag else ()  # here, since torch's environment is installed anew for another Python
    if spec.compiler == "gcc":
        tools["compiler"] = CondaTool(f"gcc {version}", (f"gxx_impl_linux-64={version}", sysroot, *git))
        return tools
    # Unpinned, clang would take the newest gcc's libstdc++ headers, which nvcc cannot read.
    toolkit = toolkits().get(release or (0, 0))
    headers_version = min(_GCC_FOR_CLANG, toolkit.newest["gcc"]) if toolkit else _GCC_FOR_CLANG
    headers = f"gxx_impl_linux-64={headers_version}"
    major = version.partition(".")[0]
    libcxx = (f"libcxx={major}", f"libcxx-devel={major}") if spec.stdlib == "libc++" else ()
    title = f"clang {version}" + (" with libc++" if libcxx else "")
    tools["compiler"] = CondaTool(title, (f"clangxx={version}", *libcxx, headers, sysroot, *git))
    return tools


class CondaPackages:
    """Locks tools and installs them in the cache."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def lock(self, tool: CondaTool) -> list[dict[str, Any]]:
        """Return a tool's exact packages. They are solved the first time, and stay the same for both backends."""
        if tool.locked:
            return tool.locked
        return stored_lock(
            self._cache, f"conda-{key_of(tool.specs)}", tool.title, lambda: _run(self._solve(tool), tool)
        )

    def explicit_list(self, tool: CondaTool) -> str:
        """Return the lock in the form that micromamba installs from."""
        return "@EXPLICIT\n" + "".join(f"{record['url']}#{record['md5']}\n" for record in self.lock(tool))

    def prefix(self, tool: CondaTool) -> Path:
        """Return the folder that holds the tool, and install it there if need be."""
        records = self.lock(tool)
        name = f"conda-{key_of([record['url'] for record in records])}"
        return installed(self._cache, name, tool.title, lambda path: _run(self._install(records, path), tool))

    async def _solve(self, tool: CondaTool) -> list[dict[str, Any]]:
        """Solve a tool. A library that the channel lacks for this CUDA comes from a release of the same major."""
        from rattler.exceptions import SolverError

        try:
            return await self._solve_specs(tool.specs)
        except SolverError:
            if not tool.optional_parts:
                raise
        required = tuple(spec for spec in tool.specs if spec not in tool.optional_parts)
        records = {record["name"]: record for record in await self._solve_specs(required)}
        for part in tool.optional_parts:
            try:
                found = await self._solve_specs((*required, part))
            except SolverError:
                say(f"{CHANNEL} has no {part} for {tool.title}, so it comes from another minor release.")
                found = await self._solve_specs((tool.specs[0].rpartition(".")[0], part))
            records |= {record["name"]: record for record in found if record["name"] not in records}
        return list(records.values())

    async def _solve_specs(self, specs: tuple[str, ...]) -> list[dict[str, Any]]:
        import rattler

        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            raise ToolchainError('Managed tools are for Linux on x86-64. Set tools = "system" under [environment].')
        system = [
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in (("__unix", "0"), ("__linux", "4.18"), ("__glibc", _GLIBC))
        ]
        gateway = rattler.Gateway(cache_dir=self._cache.folder("downloads") / "index")
        records = await rattler.solve(
            [CHANNEL], specs, gateway=gateway, platforms=["linux-64", "noarch"], virtual_packages=system
        )
        return [json.loads(record.to_json()) for record in rattler.PackageRecord.sort_topologically(list(records))]

    async def _install(self, locked: list[dict[str, Any]], prefix: Path) -> None:
        import rattler

        records = []
        for fields in locked:
            record = rattler.PackageRecord(
                fields["name"], fields["version"], rattler.BuildString(fields["build"]),
                fields["build_number"], fields["subdir"],
                noarch=fields.get("noarch"), depends=fields.get("depends"), size=fields.get("size"),
                sha256=bytes.fromhex(fields["sha256"]), md5=bytes.fromhex(fields["md5"]),
                python_site_packages_path=fields.get("python_site_packages_path"),
            )  # fmt: skip
            records.append(rattler.RepoDataRecord(record, fields["fn"], fields["url"], fields["channel"]))
        packages = self._cache.folder("downloads") / "packages"
        await rattler.install(records, prefix, cache_dir=packages, show_progress=False, execute_link_scripts=False)


def trust(ca_bundle: str | None) -> None:
    """Make rattler and pip trust these certificates. Both read them from the environment."""
    if ca_bundle:
        os.environ.update(SSL_CERT_FILE=ca_bundle, PIP_CERT=ca_bundle)


def _run(work: Coroutine[Any, Any, T], tool: CondaTool) -> T:
    try:
        return asyncio.run(work)
    except ToolchainError:
        raise
    except Exception as error:  # rattler's errors share no base class
        cause = masked(" ".join(str(error).split()))[:400]
        if clash := re.search(r"because of: (\S+).* cannot be installed because", cause):
            cause = f"no build of {clash[1]} fits {tool.specs[0]} and the rest."
        advice = 'Check the version and the network, or set tools = "system".'
        raise ToolchainError(f"{tool.title} cannot be installed from {CHANNEL}: {cause} {advice}") from None
