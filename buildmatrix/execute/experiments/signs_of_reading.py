"""Looks through a project's code for any sign that it reads a document or a C++ file as it runs.

A false sign costs one timing. A missed one calls a changed benchmark the same, so the patterns err towards finding one.
"""

import mmap
import os
import re
from pathlib import Path, PurePosixPath

from buildmatrix.execute.job import Job
from buildmatrix.execute.timing.suite import Suite
from buildmatrix.execute.trees.listing import walk
from buildmatrix.worker.compiler_command import CXX_SUFFIXES

_BUILD_SCRIPTS = ("setup.py", "docs/conf.py", "doc/conf.py", "docs/source/conf.py")
_SCRIPT_SUFFIXES = (".py", ".sh")

_BUILD_TOOL = rb"(?:[gc]\+\+|g?cc|clang(?:\+\+)?|nvcc|CXX|CC|[cg]?make|ninja|meson|bazel|scons|cargo|pip3?)(?:-\d+)?"
_COMPILER_LIBRARY = re.compile(rb"(?i:nvrtc)|cpp_extension|\bnvcc\b|jitify|RawModule|RawKernel|SourceModule|cppyy")
_PYTHON_STARTS_A_BUILD = re.compile(rb"""["'/$]%s["' ]""" % _BUILD_TOOL)
_PYTHON_LISTS_FOLDERS = re.compile(
    rb"\b(r?glob|iglob|walk|listdir|scandir|iterdir|copytree|make_archive|os\.system|os\.popen)\b|shell=True"
    rb"""|["'](find|ls|du|tar|git|grep|rg|rsync)["']"""
)
_SHELL_MAY_READ_ANYTHING = re.compile(
    rb"(?<![\w.-])(?:%s|find|ls|du|tar|zip|git|rg|rsync|setup\.py)(?![\w.=/-])" % _BUILD_TOOL
    + rb"|\b(?:grep|cp|diff)\b.* -(?:[a-zA-Z]*[rRa]|-recursive)"
    + rb"|(?<![$\[])\*"  # a wildcard
)
_CXX_LISTS_FOLDERS = re.compile(rb"directory_iterator|\b(opendir|scandir|glob|n?ftw|fts_open|popen|system)\(")
_INCLUDE_LINE = re.compile(rb"^\s*#\s*include\b.*", re.MULTILINE)


def may_be_read(changed: list[str], job: Job, suite: Suite | None, compiled: list[str] | None, built: Path) -> bool:
    """Return whether a suite, or the code that it runs, may read one of the changed files of a job's source.

    `compiled` are the files that the build looked at, if they are known, and `built` is the folder of its artifacts.
    """
    source = job.source.path
    names = list(walk(source))
    mention = _mention_of(changed)
    is_cxx_changed = any(name.endswith(CXX_SUFFIXES) for name in changed)

    python, shell = _what_the_suite_runs(suite, source, names)
    if any(map(_PYTHON_LISTS_FOLDERS.search, python)) or any(map(_SHELL_MAY_READ_ANYTHING.search, shell)):
        return True

    scripts = {n: _content(source / n) for n in names if n.endswith(_SCRIPT_SUFFIXES) and n not in _BUILD_SCRIPTS}
    settings = [os.fsencode(f'"{value}"') for value in job.spec.env.values()]
    shell_words = [b'"%s"' % b'" "'.join(text.split()) for text in shell]
    texts = [*(suite.files.values() if suite else []), *shell_words, *scripts.values(), *settings]
    if any(map(mention.search, texts)):
        return True

    python += [text for name, text in scripts.items() if name.endswith(".py")]
    if is_cxx_changed and (
        any(map(_COMPILER_LIBRARY.search, texts)) or any(map(_PYTHON_STARTS_A_BUILD.search, python))
    ):
        return True

    # An optimiser may split a name, so that no built file holds it whole.
    for name in names if compiled is None else compiled:
        if name.endswith(CXX_SUFFIXES):
            code = _INCLUDE_LINE.sub(b"", _content(source / name))
            if mention.search(code) or _CXX_LISTS_FOLDERS.search(code):
                return True

    # Symbol tables and assertions name every C++ file. Only a compiler could make use of one.
    signs = {os.fsencode(PurePosixPath(name).name) + b"\0" for name in changed if not name.endswith(CXX_SUFFIXES)}
    signs |= {b"nvrtc"} if is_cxx_changed else set()
    return any(path.is_file() and path.suffix != ".whl" and _holds_any(path, signs) for path in built.rglob("*"))


def _what_the_suite_runs(suite: Suite | None, source: Path, names: list[str]) -> tuple[list[bytes], list[bytes]]:
    """Return the Python and the shell code of a suite, with that of each script that it names, and so on."""
    if not suite:
        return [], []
    found = {name: text for name, text in suite.files.items() if _is_script(name, text)}
    if suite.settings.command:
        found["the command"] = os.fsencode(suite.settings.command)
    others = {name for name in names if name.endswith(_SCRIPT_SUFFIXES) or not PurePosixPath(name).suffix}
    unread = list(found.values())
    while unread:
        words = set(map(os.fsdecode, re.findall(rb"[\w.+-]+", unread.pop())))
        for name in [name for name in others if PurePosixPath(name).name in words]:
            others.remove(name)
            if _is_script(name, text := _content(source / name)):
                found[f"source/{name}"] = text
                unread.append(text)
    python = [text for name, text in found.items() if name.endswith(".py") or re.match(rb"#!.*python", text)]
    return python, [re.sub(rb"(?m)^\s*#.*", b"", text) for text in found.values() if text not in python]


def _is_script(name: str, text: bytes) -> bool:
    return name.endswith(_SCRIPT_SUFFIXES) or text.startswith(b"#!")


def _mention_of(files: list[str]) -> re.Pattern[bytes]:
    """Return a pattern for a path in quotes or in a shell that may lead to one of these files."""
    paths = list(map(PurePosixPath, files))
    names = {re.escape(path.name) for path in paths}
    suffixes = {re.escape(path.suffix) for path in paths if path.suffix}
    folders = {re.escape(path.parts[0]) for path in paths if len(path.parts) > 1}
    forms = [rf"""(?:^|["'/=<])(?:{"|".join(names)})(?:["';)]|$)"""]
    forms += [rf"""["'*}}](?:{"|".join(suffixes)})["']"""] if suffixes else []
    forms += [rf"""["'](?:\./)?(?:{"|".join(folders)})["'/]"""] if folders else []
    return re.compile(os.fsencode("|".join(forms)), re.MULTILINE)


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _holds_any(path: Path, signs: set[bytes]) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(sign) >= 0 for sign in signs)
