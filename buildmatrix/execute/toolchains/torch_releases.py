"""What each release of torch exports. It is read from the release's own wheel, once, and only the names are kept."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

from buildmatrix.atomic import replacing
from buildmatrix.binary.facts import Binary, Depth
from buildmatrix.binary.files import read_binary, unreadable_as_input_error
from buildmatrix.binary.torch_fit import TORCH_LIBRARY, TorchLibrary, TorchRelease, hold_against
from buildmatrix.errors import InputError, UnavailableError
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.progress import step
from buildmatrix.worker.secrets import masked, tokens_in

_VERSION = re.compile(r"\d+\.\d+(\.\d+)?((a|b|rc|\.dev|\.post)\d+)*(\+[a-z0-9.]+)?")
_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
_PLATFORMS = ("manylinux_2_34", "manylinux_2_28", "manylinux2014", "manylinux1", "linux")
_PYTHONS = ("3.12", "3.14", "3.9")  # a release exports the same for any that it supports


def torch_versions(given: list[str]) -> list[str]:
    """Return the versions in the values of --torch, each once."""
    versions = list(dict.fromkeys(filter(None, re.split(r"[\s,;]+", ",".join(given).lower()))))
    if bad := next((version for version in versions if not _VERSION.fullmatch(version)), None):
        raise InputError(f'--torch: "{bad}" is not a version. Write them like 2.10.0,2.14.1.')
    return versions


class TorchReleases:
    """The releases of one package index. `indexes` are pip's variables for it; with none, pip's own settings hold."""

    def __init__(self, cache: Cache, indexes: dict[str, str] | None = None) -> None:
        self._cache = cache
        self._indexes = indexes or {}
        self._known: dict[tuple[str, str], TorchRelease] = {}

    def try_on(self, artifacts: list[Binary], versions: list[str]) -> None:
        """Note in these artifacts what they lack on each version. Raises UnavailableError if one cannot be had."""
        on_this_machine = _libraries_of_this_machine() if versions else set()
        for version in versions:
            hold_against(artifacts, version, partial(self._release, version), on_this_machine)

    def _release(self, version: str, processor: str) -> TorchRelease:
        if processor not in _MACHINES:
            raise InputError(f"--torch: there is no torch for {processor}. Leave the option out.")
        if (version, processor) not in self._known:
            # The index decides which build a version is, and its address may hold a password.
            index = key_of(self._indexes or os.environ.get("PIP_INDEX_URL"))
            path = self._cache.folder("torch-exports") / f"{version}-{_MACHINES[processor]}-{index}.json.gz"
            with self._cache.locks.exclusive(key_of(path), f"another run to read torch {version}"):
                self._known[version, processor] = _kept(path) or self._fetch(version, _MACHINES[processor], path)
        return self._known[version, processor]

    def _fetch(self, version: str, machine: str, path: Path) -> TorchRelease:
        with (
            step(f"Reading what torch {version} exports, from its wheel"),
            tempfile.TemporaryDirectory(dir=self._cache.folder("downloads")) as folder,
        ):
            release = release_in(self._download(version, machine, Path(folder)))
        with replacing(path) as partial_file:
            names = {name: [library.needs, sorted(library.exports)] for name, library in release.items()}
            partial_file.write_bytes(gzip.compress(json.dumps(names).encode()))
        return release

    def _download(self, version: str, machine: str, folder: Path) -> Path:
        # pip prefers a "+cpu" build where it sees one, and that has none of CUDA's symbols.
        wanted = f"torch=={version}" + ("" if "+" in version else f",!={version}+cpu")
        platforms = [f"--platform={platform}_{machine}" for platform in _PLATFORMS]
        env = (
            os.environ
            | self._indexes
            | {"PIP_NO_INPUT": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "TMPDIR": str(folder)}
        )
        for python in dict.fromkeys(["{}.{}".format(*sys.version_info), *_PYTHONS]):
            options = ["--no-deps", "--only-binary=:all:", "--no-cache-dir", f"--python-version={python}", *platforms]
            command = [sys.executable, "-m", "pip", "download", "--quiet", *options, "--dest", str(folder), wanted]
            done = subprocess.run(
                command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
            )
            if wheel := next(folder.glob("*.whl"), None):
                return wheel
            if "from versions: none" in done.stderr:  # the index was not reached
                break
        cause = masked(done.stderr.strip().rpartition("\n")[2], tokens_in(self._indexes.values()))
        raise UnavailableError(
            f"torch {version} cannot be fetched for {machine}: {cause[:300]}. "
            "Check the version, pip's index and the network."
        )


def _kept(path: Path) -> TorchRelease | None:
    with suppress(OSError, EOFError, ValueError, zlib.error):
        names = json.loads(gzip.decompress(path.read_bytes()))
        return {name: TorchLibrary(needs, frozenset(exports)) for name, (needs, exports) in names.items()}
    return None


def release_in(wheel: Path) -> TorchRelease:
    """Return what the libraries of one of torch's wheels need and export."""
    release = {}
    with unreadable_as_input_error(wheel), zipfile.ZipFile(wheel) as archive:
        for member in archive.namelist():
            if TORCH_LIBRARY.fullmatch(name := member.removeprefix("torch/lib/")):
                with archive.open(member) as packed, tempfile.NamedTemporaryFile(dir=wheel.parent) as unpacked:
                    shutil.copyfileobj(packed, unpacked, 1 << 20)
                    unpacked.flush()
                    library = read_binary(Path(unpacked.name), Depth.HEADERS)
                assert library.symbols
                exports = frozenset([*library.symbols.exports, *library.symbols.weak_exports])
                release[name] = TorchLibrary(library.needs.libraries, exports)
    if not release:
        raise UnavailableError(f"{wheel.name} has none of torch's libraries. Check pip's index.")
    return release


def _libraries_of_this_machine() -> set[str]:
    """Return the names of the libraries that the loader finds here by itself."""
    ldconfig = shutil.which("ldconfig", path=f"{os.environ.get('PATH', '')}:/sbin:/usr/sbin")
    listed = (
        subprocess.run([ldconfig, "-p"], capture_output=True, text=True, errors="replace").stdout if ldconfig else ""
    )
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return {*re.findall(r"(?m)^\s+(\S+)", listed), *(file.name for each in folders for file in Path(each).glob("lib*"))}
