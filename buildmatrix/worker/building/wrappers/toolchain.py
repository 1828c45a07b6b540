"""Finds the variant's compilers, and lays out the wrappers and the CUDA_HOME that a build sees."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...environment import JIT_COMPILERS
from ...spec import BuildSpec, Home
from . import shown_gpu

CLIENT = "buildmatrix-cc"  # in the tools folder: the program that every wrapper runs. server.py compiles it
_CONDA_TRIPLE = "x86_64-conda-linux-gnu"
_DRIVERS = {"gcc": ("gcc", "g++"), "clang": ("clang", "clang++")}
_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
_COMPILER_CACHES = ("ccache", "sccache", "buildcache")
_RUNTIMES = ("libstdc++.so*", "libgcc_s.so*", "libc++.so*", "libc++abi.so*", "libomp.so*", "libatomic.so*")
# The programs that `lay_out` looks for on PATH.
WRAPPED_PROGRAMS = (*_DRIVERS["gcc"], *_DRIVERS["clang"], *_COMPILER_CACHES)


class MissingToolError(Exception):
    """A tool that the variant needs is absent, or has another version."""


@dataclass(frozen=True)
class Toolchain:
    """The real programs behind a variant's wrappers, and their versions."""

    cc: str
    cxx: str
    nvcc: str | None
    versions: dict[str, str]


def find_toolchain(spec: BuildSpec, compiler_prefix: Path | None, cuda_prefix: Path | None) -> Toolchain:
    """Return the variant's compilers: from the managed prefixes where given, or else from PATH."""
    if compiler_prefix:
        lead = f"{_CONDA_TRIPLE}-" if spec.compiler == "gcc" else ""
        cc, cxx = (str(compiler_prefix / "bin" / f"{lead}{name}") for name in _DRIVERS[spec.compiler])
    else:
        cc, cxx = _system_compiler(spec.compiler, spec.compiler_version)
    nvcc = None
    if cuda_prefix:
        nvcc = str(cuda_prefix / "bin" / "nvcc")
    elif not spec.managed:
        nvcc = system_nvcc()
        if spec.uses_cuda and not nvcc:
            raise MissingToolError('There is no nvcc on PATH. Install the CUDA toolkit, or set tools = "managed".')
    versions = {"compiler": f"{spec.compiler} {compiler_version(cxx)}", "python": sys.version.split()[0]}
    if nvcc:
        versions["cuda"] = nvcc_version(nvcc)
        if spec.cuda and not is_version(versions["cuda"], ".".join(spec.cuda.split(".")[:2])):
            raise MissingToolError(
                f"CUDA {spec.cuda} was asked for, but the nvcc on PATH is {versions['cuda']}. "
                'Ask for that, or set tools = "managed".'
            )
    return Toolchain(cc, cxx, nvcc, versions)


def is_version(found: str, asked: str) -> bool:
    """Return whether `found` is the version asked for: 12.8.1 is 12 and 12.8. Asking for nothing matches all."""
    return not asked or f"{found}.".startswith(f"{asked}.")


def on_path(name: str) -> Iterator[str]:
    """Yield the programs of this name on PATH, passing over a compiler cache's links."""
    for folder in os.get_exec_path():
        program = shutil.which(name, path=folder)
        if program and Path(program).resolve().name not in _COMPILER_CACHES:
            yield os.path.abspath(program)


def system_nvcc() -> str | None:
    """Return the nvcc on PATH, or else the one in CUDA_HOME or /usr/local/cuda, if there is one."""
    fallback = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    return next(on_path("nvcc"), None) or shutil.which("nvcc", path=fallback)


def nvcc_version(nvcc: str) -> str:
    """Return this nvcc's full version, or "unknown" if it gives none."""
    match = re.search(r"release [\d.]+, V([\d.]+)", _output(nvcc, "--version"))
    return match[1] if match else "unknown"


def compiler_version(program: str) -> str:
    """Return the full version of a gcc or clang, or "unknown" if it gives none."""
    match = re.search(r"^\d+(\.\d+)*$", _output(program, "-dumpfullversion", "-dumpversion"), re.MULTILINE)
    return match[0] if match else "unknown"


def _output(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    return done.stdout + done.stderr


def _system_compiler(family: str, version: str) -> tuple[str, str]:
    c_name, cxx_name = _DRIVERS[family]
    for suffix in [f"-{version.split('.')[0]}", ""] if version else [""]:
        for cxx in on_path(cxx_name + suffix):
            if not version or is_version(compiler_version(cxx), version):
                beside = shutil.which(c_name + suffix, path=os.path.dirname(cxx))
                return beside or next(on_path(c_name + suffix), cxx), cxx
    asked = f"{family} {version}".strip()
    raise MissingToolError(f'There is no {asked} on PATH. Install it, or set tools = "managed".')


def driver_names(spec: BuildSpec) -> tuple[str, str]:
    """Return the names of the variant's C and C++ compilers."""
    return _DRIVERS[spec.compiler]


def lay_out(home: Home, spec: BuildSpec, toolchain: Toolchain, compiler_prefix: Path | None) -> None:
    """Fill the home's tools folder with the wrappers, the runtime libraries and a CUDA_HOME."""
    programs = home.tools / "bin"
    programs.mkdir(parents=True)
    (home.tools / "lib").mkdir()
    # Other compilers are wrapped too, only to see a project that calls one by name.
    for names in _DRIVERS.values():
        for name, stand_in in zip(names, (toolchain.cc, toolchain.cxx), strict=True):
            # A dry run only has to show which one the project asks for, so it need not be installed.
            if other := stand_in if spec.is_dry_run else next(on_path(name), None):
                _write_wrapper(home, programs / name, "other", other)
    c_name, cxx_name = driver_names(spec)
    gcc_prefix = compiler_prefix if spec.compiler == "gcc" else None
    cc = _with_mended_specs(home, toolchain.cc, gcc_prefix)
    cxx = _with_mended_specs(home, toolchain.cxx, gcc_prefix)
    for name, real in ((c_name, cc), ("cc", cc), (cxx_name, cxx), ("c++", cxx)):
        _write_wrapper(home, programs / name, "host", real)
    for name in _COMPILER_CACHES:
        if shutil.which(name):
            _write_script(programs / name, 'case "$1" in -*|"") exit 0;; esac\nexec "$@"')
    if compiler_prefix:
        for name in _BINUTILS:
            (programs / name).symlink_to(compiler_prefix / "bin" / f"{_CONDA_TRIPLE}-{name}")
        if spec.git_tag:
            (programs / "git").symlink_to(compiler_prefix / "bin/git")
        link_runtimes(home, spec, compiler_prefix)
    if toolchain.nvcc:
        _lay_out_cuda_home(home, toolchain.nvcc)
        _write_wrapper(home, programs / "nvcc", "nvcc", toolchain.nvcc)
    if spec.gpus:
        _lay_out_shown_gpus(home, spec.gpus)


def _lay_out_shown_gpus(home: Home, gpus: dict[str, int]) -> None:
    (home.tools / shown_gpu.HEADER).write_text(shown_gpu.header_text(gpus))
    for name in ("bin/nvidia-smi", "bin/__nvcc_device_query", "cuda/bin/__nvcc_device_query"):
        path = home.tools / name
        if path.parent.is_dir():
            path.unlink(missing_ok=True)  # a link to the toolkit's own
            _write_script(path, f'exec {shlex.join(worker_command("shown_gpu", str(home.tools), path.name))} "$@"')


def syntax_only_option(home: Home) -> list[str]:
    """Return the option that ends the variant's nvcc after its front end, or nothing if it has no such option."""
    nvcc, option = home.tools / "bin/nvcc", "--fdevice-syntax-only"
    return [option] if nvcc.exists() and option in _output("env", "BUILDMATRIX_IN_COMPILER=1", str(nvcc), "-h") else []


def _with_mended_specs(home: Home, compiler: str, prefix: Path | None) -> str:
    """Return a program that runs this compiler, and that can link even if the prefix's path has a space.

    conda-forge's gcc names its prefix in its specs file without escaping, so the link would cut that path in two.
    """
    specs = next(prefix.glob("lib/gcc/*/*/specs"), None) if prefix else None
    if not specs or " " not in str(prefix):
        return compiler
    folder = home.tools / "mended"
    folder.mkdir(exist_ok=True)
    (folder / "specs").write_text(specs.read_text().replace(str(prefix), str(prefix).replace(" ", "\\ ")))
    program = folder / Path(compiler).name
    _write_script(program, f'exec {shlex.join([compiler, f"-specs={folder}/specs"])} "$@"')
    return str(program)


def link_runtimes(home: Home, spec: BuildSpec, compiler_prefix: Path) -> None:
    """Put what a suite needs of the compiler into the home: its runtime libraries, and gcc for torch.compile or Triton.

    Only the language's own libraries are linked: the prefix's others would shadow torch's.
    """
    (home.tools / JIT_COMPILERS).mkdir(exist_ok=True)
    for name, driver in (("gcc", "gcc"), ("cc", "gcc"), ("g++", "g++"), ("c++", "g++")):
        real = compiler_prefix / "bin" / f"{_CONDA_TRIPLE}-{driver}"
        _write_script(home.tools / JIT_COMPILERS / name, f'exec {shlex.quote(str(real))} "$@"')
    # torch brings its own OpenMP runtime.
    patterns = _RUNTIMES if spec.torch else (*_RUNTIMES, "libgomp.so*")
    for pattern in patterns:
        for library in (compiler_prefix / "lib").glob(pattern):
            (home.tools / "lib" / library.name).symlink_to(library)


def _lay_out_cuda_home(home: Home, nvcc: str) -> None:
    """Lay out a toolkit whose nvcc is our wrapper, since torch calls $CUDA_HOME/bin/nvcc."""
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", _output(nvcc, "--dryrun", "-E", "-x", "cu", os.devnull), re.M))
    here = Path(settings.get("_HERE_") or Path(nvcc).resolve().parent)
    top = Path(settings.get("TOP") or here.parent).resolve()
    cuda_home = home.tools / "cuda"
    (cuda_home / "bin").mkdir(parents=True)
    for program in here.iterdir():
        if program.name != "nvcc":
            (cuda_home / "bin" / program.name).symlink_to(program)
    _write_wrapper(home, cuda_home / "bin" / "nvcc", "nvcc", nvcc)
    for part in top.iterdir():
        if part.name != "bin":
            (cuda_home / part.name).symlink_to(part)
    if not (cuda_home / "lib64").exists() and (top / "lib").is_dir():
        (cuda_home / "lib64").symlink_to(top / "lib")


def _write_wrapper(home: Home, path: Path, role: str, real: str) -> None:
    # nvcc calls the host compiler many times for one file. Those calls are part of nvcc's record.
    direct = f'[ -z "$BUILDMATRIX_IN_COMPILER" ] || exec {shlex.quote(real)} "$@"'
    _write_script(path, f'{direct}\nexec {shlex.join([str(home.tools / CLIENT), role, real])} "$@"')


def worker_command(module: str, *arguments: str) -> list[str]:
    """Return a command that runs the `main` of a module of this package."""
    # -I and -S keep the project's Python settings out and start sooner, but leave this package off the path.
    package = __name__.rpartition(".")[0]
    import_root = str(Path(__file__).parents[len(package.split("."))])
    start = f"import sys; sys.path.append({import_root!a}); from {package}.{module} import main; sys.exit(main())"
    return [sys.executable, "-I", "-S", "-c", start, *arguments]


def _write_script(path: Path, body: str) -> None:
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
