"""Gives a variant a user folder, a cache folder and a temporary folder of its own.

Code that is compiled at run time is often kept there under a fixed name, and all variants would load one copy. What the
user already has there stays reachable through links, apart from what may be such code.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

# Beside the view. They are short, since the path of a socket has a limit.
USER_FOLDER = "user"
TEMPORARY_FOLDER = "tmp"

_JIT_CACHES = (
    "torch_extensions", "torchinductor", "torch_compile_cache", "triton", "numba", "cupy", "flashinfer", "nv",
    "pycuda", "pyopencl", "pytools", "pyxbld", "cython", "jax", "taichi", "warp", "tilelang", "deep_gemm", "tvm",
    "tvm_ffi", "cutlass", "keops", "pykeops", "theano", "aesara", "pytensor",
)  # fmt: skip
# Other programs' temporary folders, and those that are named for the user. pytest refuses a link for its own.
_PASSING = re.compile(r"(buildmatrix|pytest_of|torchinductor)_.*|tmp\w{8}")
# Programs make their own folders in these, so they are made anew and only their contents are linked.
_CONTAINERS = (".cache", ".cache/torch", ".config", ".local", ".local/share", ".local/state")


def private_folders(scratch: Path, packages: Iterable[str], recipe_variables: dict[str, str]) -> dict[str, str]:
    """Make the folders under `scratch`, and return the variables for them that the recipe leaves open.

    `packages` are the project's top-level names.
    """
    hidden = {_plain(name) + ending for name in (*packages, *_JIT_CACHES) for ending in ("", "_cache", "_jit")}
    user = scratch / USER_FOLDER
    temporary = scratch / TEMPORARY_FOLDER
    for name in _CONTAINERS:
        (user / name).mkdir(parents=True, exist_ok=True)
    temporary.mkdir(exist_ok=True)
    if cache := os.environ.get("XDG_CACHE_HOME"):
        _link_contents(Path(cache), user / ".cache", hidden)
        _link_contents(Path(cache, "torch"), user / ".cache/torch", hidden)
    for name in (".", *_CONTAINERS):
        _link_contents(Path(os.path.expanduser("~"), name), user / name, hidden)
    _link_contents(Path(tempfile.gettempdir()), temporary, hidden)

    variables = {"TMPDIR": str(temporary)}
    if "HOME" not in recipe_variables:  # the cache folder follows the recipe's
        variables |= {"HOME": str(user), "XDG_CACHE_HOME": str(user / ".cache")}
    return {name: value for name, value in variables.items() if name not in recipe_variables}


def _plain(name: str) -> str:
    return name.removeprefix(".").lower().replace("-", "_")


def _link_contents(original: Path, private: Path, hidden: set[str]) -> None:
    try:
        names = os.listdir(original)
    except OSError:
        return  # the suite could not have listed it either
    for name in names:
        if _plain(name) not in hidden and not _PASSING.fullmatch(_plain(name)):
            with contextlib.suppress(FileExistsError):
                (private / name).symlink_to(original.absolute() / name)
