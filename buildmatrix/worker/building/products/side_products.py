"""Tells the files that serve only a project's tests, examples or feature checks from those of its product."""

import os
import re

from ...compiler_command import Argument, Kind, leaves, output_of, sources

_CHECKS = r"detect|check|try|probe|conftest|flagcheck"
_OTHERS = r"tests?|testing|gtest|unittests?|examples?|samples?|demos?|bench|benchmarks?"
_CMAKE_TRIAL_SOURCES = ("CMakeFiles/CMake", "CompilerId", "CompilerABI")
_FEATURE_CHECK_BYTES = 2000


def is_side_product(path: str) -> bool:
    """Return whether a path, which is relative to the source, has a word such as "test" or "example" in it."""
    return _has_word(path, f"{_CHECKS}|{_OTHERS}")


def is_cmake_trial(sources: list[str], words: list[str]) -> bool:
    """Return whether a command is one with which CMake tries the compilers out."""
    has_trial_source = any(mark in source for source in sources for mark in _CMAKE_TRIAL_SOURCES)
    return has_trial_source or any("cmTC_" in word for word in words)


def is_a_question(arguments: list[Argument]) -> bool:
    """Return whether a command is run only for what it prints or how it exits, since it can leave no code."""
    return (
        any(leaf.kind is Kind.NO_OUTPUT for leaf in leaves(arguments))
        or output_of(arguments) in ("-", os.devnull, "/dev/stdout")
        or not all(map(os.path.exists, sources(arguments)))
    )


def is_feature_check(sources: list[str], build_started: float) -> bool:
    """Return whether a command compiles one small program, which the build wrote or has named as a check."""
    if len(sources) != 1 or not os.path.isfile(sources[0]) or os.path.getsize(sources[0]) > _FEATURE_CHECK_BYTES:
        return False
    is_new = os.path.getmtime(sources[0]) >= build_started
    return (is_new or _has_word(os.path.basename(sources[0]), _CHECKS)) and has_main(sources[0])


def has_main(source: str) -> bool:
    """Return whether a source file is that of a program."""
    if not os.path.isfile(source):
        return False
    with open(source, "rb") as file:
        return bool(re.search(rb"\bmain\s*\(", file.read()))


def _has_word(path: str, words: str) -> bool:
    return bool(re.search(rf"(?<![a-z])(?:{words})(?![a-z])", path, re.IGNORECASE))
