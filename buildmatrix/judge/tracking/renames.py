"""Follows benchmarks through renames, by their code."""

from collections import defaultdict
from collections.abc import Mapping


def renamed_benchmarks(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Return the new name of each benchmark that has one. The arguments give a digest of each one's code.

    Benchmarks with one body are told apart by their function's name, or not at all.
    """
    gone = [name for name in old if name not in new]
    added = defaultdict(list)
    for name in new.keys() - old.keys():
        added[new[name]].append(name)
    renames = {}
    for name in gone:
        alike, rivals = added[old[name]], [other for other in gone if old[other] == old[name]]
        if len(alike) > 1 or len(rivals) > 1:
            alike, rivals = ([n for n in names if _function(n) == _function(name)] for names in (alike, rivals))
        if len(alike) == len(rivals) == 1:
            renames[name] = alike[0]
    return renames


def under_new_name(test: str, renames: Mapping[str, str]) -> str:
    """Return a test's name after some renames, with its parameters."""
    function, bracket, parameters = test.partition("[")
    return renames.get(function, function) + bracket + parameters


def _function(name: str) -> str:
    return name.rpartition("::")[2]
