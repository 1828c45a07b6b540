"""The commands of a CMake project that may run, from its top file through all that it adds and includes."""

import os
import posixpath
import re
from collections.abc import Iterator

from buildmatrix.matrix.scaffold.cited_text import CitedText, blank
from buildmatrix.matrix.scaffold.conditions import UNKNOWN, BuildFileScope, Facts, is_for_another_platform, plain_value
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.worker.building.products.side_products import is_side_product

QUOTED = r'"(?:[^"\\]|\\[\s\S])*+"'
_COMMENT = re.compile(rf"({QUOTED})|#\[(=*)\[[\s\S]*?\]\2\]|#.*")
_COMMAND_START = re.compile(r"(\w+)[ \t]*\(")
_WORD = re.compile(rf'{QUOTED}|[()]|[^\s()"]+')
_BRANCHES = {
    "if": "if", "elseif": "elif", "else": "else", "endif": "endif",
    **dict.fromkeys(("function", "macro", "foreach", "while"), "if"),
    **dict.fromkeys(("endfunction", "endmacro", "endforeach", "endwhile"), "endif"),
}  # fmt: skip
_COMPARISONS = {"EQUAL": "==", "STREQUAL": "==", "LESS": "<", "LESS_EQUAL": "<=", "GREATER": ">", "GREATER_EQUAL": ">="}
_TEST = re.compile(r"(?<![^ (])(?:(?:DEFINED|EXISTS|TARGET|COMMAND|POLICY) [^ ()]+|([^ ()]+) ([A-Z_]+) ([^ ()]+))")


def cmake_code(files: ProjectFiles, facts: Facts, top: str = "CMakeLists.txt") -> CitedText:
    """Return the project's CMake files without their comments, their messages and the branches that are not taken."""
    code = CitedText()
    scope = BuildFileScope(facts, {name: plain_value(value) for name, value in (facts.given or {}).items()})
    _read(files, top, scope, code)
    return code


def _read(files: ProjectFiles, name: str, scope: BuildFileScope, code: CitedText) -> None:
    text = _COMMENT.sub(lambda match: match[1] or blank(match[0]), files.source_text(name))
    if not text or files.cited(name) in code:
        return
    code[files.cited(name)] = ""
    kept = []
    for command, words, whole in _commands(text):
        if command in _BRANCHES:
            scope.branch(_BRANCHES[command], _condition(words) if command in ("if", "elseif") else "unknown")
        runs = scope.is_reached is not False and command != "message"
        kept.append(whole if runs else blank(whole))
        if runs and words:
            words = [word.strip('"') for word in words]
            _assign(command, words, scope)
            for other in _files_read(files, name, command, words[0], text):
                _read(files, other, scope, code)
    code[files.cited(name)] = "".join(kept)


def _commands(text: str) -> Iterator[tuple[str, list[str], str]]:
    """Yield each command's name, its words, and the text from the last command's end to its own."""
    end = 0
    while start := _COMMAND_START.search(text, end):
        words, depth, begin, end = [], 1, end, len(text)
        for word in _WORD.finditer(text, start.end()):
            depth += (word[0] == "(") - (word[0] == ")")
            if not depth:
                end = word.end()
                break
            words.append(word[0])
        yield start[1].lower(), words, text[begin:end]


def _condition(words: list[str]) -> str:
    """Return a condition as Python spells it."""

    def spelled(test: re.Match[str]) -> str:
        left, kind, right = test[1] or "", (test[2] or "").removeprefix("VERSION_"), (test[3] or "").strip('"')
        if not left.isidentifier() or not re.fullmatch(r"(?![A-Z]+_)[\w.]*", right):
            return "unknown"
        if kind == "MATCHES":
            return f"{right!r} in {left}"
        return f"{left} {_COMPARISONS[kind]} {plain_value(right)!r}" if kind in _COMPARISONS else "unknown"

    names = [re.sub(r'^"?\$\{(\w+)\}"?$', r"\1", word).replace(" ", "~") for word in words]
    text = _TEST.sub(spelled, re.sub(r"\b(?:NOT|AND|OR)\b", lambda word: f"({word[0].lower()})", " ".join(names)))
    return re.sub(r"\$\w*\{\S*", "unknown", re.sub(r"\((not|and|or)\)", r"\1", text))


def _assign(command: str, words: list[str], scope: BuildFileScope) -> None:
    name, *values = words
    if command == "option" or (command == "set" and "CACHE" in values and "FORCE" not in values):
        default = values[1:2] if command == "option" else values[:1]
        scope.variables.setdefault(name, UNKNOWN if scope.facts.given is None else _value("".join(default), scope))
    elif command == "set":
        scope.assign(name, _value(values[0], scope) if len(values) == 1 or values[1:2] == ["CACHE"] else UNKNOWN)
    elif command in ("list", "string", "unset", "execute_process", "math") or command.startswith(("find_", "get_")):
        for changed in set(words) & scope.variables.keys():
            scope.assign(changed, UNKNOWN)


def _value(word: str, scope: BuildFileScope) -> object:
    if reference := re.fullmatch(r"\$\{(\w+)\}", word):
        return scope.variables.get(reference[1], UNKNOWN)
    return UNKNOWN if "$" in word else plain_value(word)


def _files_read(files: ProjectFiles, name: str, command: str, path: str, text: str) -> list[str]:
    """Return the files that a command has CMake read. A path with a variable in it stands for all that it may mean."""
    if command not in ("add_subdirectory", "include"):
        return []
    if variable := re.fullmatch(r"\$\{(\w+)\}", path):
        value = re.search(rf'(?i:set)\s*\(\s*{variable[1]}\s+"?([^\s")]+)', text)
        if not value and variable[1].upper().endswith(("DIR", "PATH", "FILE", "ROOT")):
            return []  # another project's
        path = value[1] if value else path
    path = re.sub(r"^\$\{\w+\}/", "", path)
    path += "/CMakeLists.txt" if command == "add_subdirectory" else "" if "." in path[-7:] else ".cmake"
    near = [posixpath.normpath(posixpath.join(folder, path)) for folder in (posixpath.dirname(name), "")]
    if exact := [other for other in near if os.path.isfile(files.folder / other)]:
        return exact[:1]
    sought = near[0] if command == "add_subdirectory" else posixpath.basename(path)
    pattern = "(?:.*/)?" + "[^/]+".join(map(re.escape, re.split(r"(?:\$\{\w+\})+", sought)))
    others = [other for other in files.named("CMakeLists.txt", "*.cmake") if re.fullmatch(pattern, other)]
    return [other for other in others if not is_side_product(other) and not is_for_another_platform(other)]
