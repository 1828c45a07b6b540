"""Finds the libraries of a wheel or a build of which a program loads only one, such as one for each CUDA version."""

import re
from collections import defaultdict

from buildmatrix.binary.facts import Binary, absorb_all

_NUMBER = re.compile(r"\d+(?:[._]\d+)*[af]?")
LOOSE_FILES = "the loose device code"


def alternatives_in(binary: Binary) -> list[list[Binary]]:
    """Return the files that have kernels, in groups of alternatives. Loose cubins and PTX are taken as one file.

    Two libraries are alternatives if their paths differ only in numbers, and they have most of their kernels in common.
    """
    files = [file for file in binary.each_file if file.kernels_by_targets]
    by_name: dict[str, list[list[Binary]]] = defaultdict(list)
    for file in (file for file in files if not file.is_loose):
        groups = by_name[_NUMBER.sub("#", file.name)]
        if group := next((group for group in groups if _have_most_in_common(group[-1], file)), None):
            group.append(file)
        else:
            groups.append([file])
    found = [group for groups in by_name.values() for group in groups]
    if loose := [file for file in files if file.is_loose]:
        together = Binary(loose[0].name if len(loose) == 1 else LOOSE_FILES, 0)
        absorb_all(together, loose)
        found.append([together])
    return found


def _have_most_in_common(one: Binary, other: Binary) -> bool:
    first, second = ({name for names in file.kernels_by_targets.values() for name in names} for file in (one, other))
    return 2 * len(first & second) >= min(len(first), len(second))
