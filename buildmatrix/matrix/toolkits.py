"""What each CUDA toolkit and torch release accepts, as data. Anything newer is unknown, not wrong."""

import re
from functools import cache
from typing import NamedTuple

Release = tuple[int, int]


class Toolkit(NamedTuple):
    """The targets that one CUDA release can build, and the host compilers that it accepts."""

    codes: frozenset[str]  # such as "90a"
    newest: dict[str, int]  # the newest major version of each compiler family


# release: (targets added, targets dropped, newest gcc, newest clang), from nvcc's help and crt/host_config.h
_CHANGES: dict[Release, tuple[str, str, int, int]] = {
    (11, 8): ("35 37 50 52 53 60 61 62 70 72 75 80 86 87 89 90", "", 11, 14),
    (12, 0): ("90a", "35 37", 12, 14),
    (12, 1): ("", "", 12, 15),
    (12, 2): ("", "", 12, 16),
    (12, 3): ("", "", 12, 16),
    (12, 4): ("", "", 13, 17),
    (12, 5): ("", "", 13, 17),
    (12, 6): ("", "", 13, 18),
    (12, 8): ("100 100a 101 101a 120 120a", "", 14, 19),
    (12, 9): ("100f 101f 103 103a 103f 120f 121 121a 121f", "", 14, 19),
    (13, 0): ("88 110 110a 110f", "50 52 53 60 61 62 70 72 101 101a 101f", 15, 20),
    (13, 1): ("", "", 15, 21),
    (13, 2): ("", "", 15, 21),
    (13, 3): ("", "", 15, 21),
    (13, 4): ("107 107a 107f", "", 16, 22),
    (13, 5): ("", "", 16, 22),
}
# Where torch.utils.cpp_extension is stricter than nvcc. Before its first table of CUDA 12, it only warns.
_FIRST_TORCH_TO_REFUSE: Release = (2, 11)
_TORCH_NEWEST_CLANG: dict[Release, int] = {(12, 1): 14, (12, 2): 15, (12, 3): 15, (12, 4): 16, (12, 6): 17,
                                           (12, 8): 18, (12, 9): 18}  # fmt: skip
_TORCH_2_11_NEWEST_GCC: dict[Release, int] = {(12, 8): 13, (12, 9): 13}
OLDEST_PYTHON: Release = (3, 10)  # that the worker runs on
# The newest Python that each torch has wheels for.
TORCH_PYTHON: dict[Release, Release] = {
    (2, 1): (3, 11),
    **{(2, minor): (3, 12) for minor in (2, 3, 4)},
    **{(2, minor): (3, 13) for minor in (5, 6, 7, 8)},
    **{(2, minor): (3, 14) for minor in (9, 10, 11, 12, 13)},
}
# The CUDA release behind a plain `pip install torch==X.Y.*`.
TORCH_CUDA: dict[Release, Release] = {
    **{(2, minor): (12, 1) for minor in (1, 2, 3, 4)},
    **{(2, minor): (12, 4) for minor in (5, 6)},
    (2, 7): (12, 6),
    **{(2, minor): (12, 8) for minor in (8, 9, 10)},
    **{(2, minor): (13, 0) for minor in (11, 12, 13, 14)},
}
DEFAULT_CUDA: Release = (13, 0)
LAST_CUDA_12: Release = (12, 9)
# The last of each release, the default first.
TORCH_RELEASES = ("2.14.1", "2.13.0", "2.12.1", "2.11.0", "2.10.0", "2.9.1", "2.8.0", "2.7.1", "2.6.0", "2.5.1",
                  "2.4.1", "2.3.1", "2.2.2", "2.1.2")  # fmt: skip
_FIRST_TORCH_FOR_CXX20: Release = (2, 14)
RENAMED_TARGETS = {101: 110}  # by CUDA 13.0
OLDEST_MANAGED_CUDA: Release = (12, 0)


@cache
def toolkits() -> dict[Release, Toolkit]:
    """Return every known toolkit by its release, oldest first."""
    codes: frozenset[str] = frozenset()
    table = {}
    for release, (added, dropped, gcc, clang) in _CHANGES.items():
        codes = (codes | set(added.split())) - set(dropped.split())
        table[release] = Toolkit(codes, {"gcc": gcc, "clang": clang})
    return table


def release_of(version: str | None) -> Release | None:
    """Return the major and minor number of a version, or None if it has none."""
    parts = (version or "").partition("+")[0].split(".")
    if len(parts) < 2 or not (parts[0].isdigit() and parts[1].isdigit()):
        return None
    return int(parts[0]), int(parts[1])


def named(release: Release) -> str:
    """Return a release as text: "12.8"."""
    return f"{release[0]}.{release[1]}"


def cuda_of_torch(version: str | None) -> Release | None:
    """Return the CUDA release that a torch version is built with, or None if that is not known."""
    _, _, build = (version or "").partition("+cu")
    if digits := re.fullmatch(r"(\d\d)(\d)", build):  # "+cu128" is CUDA 12.8
        return int(digits[1]), int(digits[2])
    release = release_of(version)
    return TORCH_CUDA.get(release) if release and "+" not in (version or "") else None


def oldest_standard_of_torch(version: str) -> int:
    """Return the oldest C++ standard with which a torch version's headers compile: 17 or 20."""
    return 20 if (release_of(version) or (0, 0)) >= _FIRST_TORCH_FOR_CXX20 else 17


def newest_for_torchs_helper(version: str | None, cuda: Release, family: str) -> int | None:
    """Return the newest compiler of a family that torch's build helper accepts, where that is older than nvcc's."""
    torch = release_of(version)
    if not torch or torch < _FIRST_TORCH_TO_REFUSE:
        return None
    if family == "clang":
        return _TORCH_NEWEST_CLANG.get(cuda)
    return _TORCH_2_11_NEWEST_GCC.get(cuda) if torch == (2, 11) else None


def packages_for_torch(version: str | None) -> list[str]:
    """Return the requirements that a torch needs and does not state. The old ones break on today's releases."""
    torch = release_of(version)
    numpy = "numpy<2" if torch and torch < (2, 3) else "numpy"
    return [numpy, "setuptools<70"] if torch and torch < (2, 2) else [numpy]
