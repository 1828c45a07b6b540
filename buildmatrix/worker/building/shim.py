"""Stands in front of each compiler: records what really ran and what it cost, and adds the variant's flags.

Flags go in here because build systems lose them: setuptools gives CXXFLAGS only to the link, CFLAGS
replaces Python's optimisation flags, and torch drops its architecture list on any flag holding "arch".
This file runs as a script for every compile, so it imports as little as it can.
"""

import json
import os
import sys
import time

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c++", ".C", ".c")
_ARCH_OPTIONS = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")
_NO_LINK = {"-c", "--compile", "-dc", "--device-c", "-dw", "-S", "-ptx", "--ptx", "-cubin", "--cubin", "-fatbin",
            "--fatbin", "-dlink", "--device-link", "-lib", "--lib"}  # fmt: skip
_NO_OUTPUT = {"-E", "-M", "-MM", "--preprocess", "--dryrun", "-dryrun", "--version"}


def split_arch_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """nvcc's architecture options, each as `option=value`, and all other arguments."""
    archs, others = [], []
    words = iter(arguments)
    for word in words:
        if word in _ARCH_OPTIONS:
            archs.append(f"{word}={next(words, '')}")
        elif word.partition("=")[0] in _ARCH_OPTIONS:
            archs.append(word)
        else:
            others.append(word)
    return archs, others


def targets_of(arch_flags: list[str]) -> set[str]:
    targets = set()
    names_code = any(flag.startswith(("-code", "--gpu-code")) for flag in arch_flags)
    for flag in arch_flags:
        option, _, value = flag.partition("=")
        if option in ("-arch", "--gpu-architecture"):
            targets |= set() if names_code else {value, value.replace("sm_", "compute_")}
        else:
            targets |= {name.strip("[]\"'\\ ") for name in value.rpartition("code=")[2].split(",")}
    return targets


def with_variant_flags(role: str, arguments: list[str], added: dict[str, list[str]]) -> list[str]:
    """The variant's flags come last, so that they win over the project's."""
    sources = [word for word in arguments if word.endswith(SOURCE_SUFFIXES)]
    links = not _NO_LINK.intersection(arguments) and not _NO_OUTPUT.intersection(arguments)
    if role != "nvcc":
        is_cxx = any(not source.endswith(".c") for source in sources)
        compile_flags = [*added["cxx"], *added["stdlib"]] if is_cxx else []
        return [*arguments, *compile_flags, *(added["link"] if links else [])]
    archs, others = split_arch_flags(arguments)
    # A project's own targets are left alone, and reported as a mismatch.
    if added["gencode"] and targets_of(archs) in (set(), set(added["stand_in"])):
        arguments = [*others, *added["gencode"]]
    if not any(word.startswith(("-ccbin", "--compiler-bindir")) for word in arguments):
        arguments = [*arguments, *added["ccbin"]]
    link_flags = [f"-Xcompiler={flag}".replace(",", "\\,") for flag in added["link"]] if links else []
    return [*arguments, *added["nvcc"], *link_flags]


def _expand_response_files(arguments: list[str]) -> list[str]:
    expanded: list[str] = []
    words = iter(arguments)
    for word in words:
        original = [word, next(words, "")] if word in ("--options-file", "-optf") else [word]
        path = original[-1].removeprefix("@")
        if (len(original) == 2 or word.startswith("@")) and os.path.isfile(path):
            import shlex

            with open(path, errors="replace") as file:
                expanded += shlex.split(file.read())
        else:
            expanded += original
    return expanded


def _seconds_by_arch(table: str) -> dict[str, float]:
    seconds: dict[str, float] = {}
    if os.path.exists(table):
        with open(table, errors="replace") as file:
            rows = [[cell.strip() for cell in line.split(",")] for line in file][1:]
        os.unlink(table)
        for row in rows:
            if len(row) >= 8 and row[-1] == "ms":
                # nvcc labels its host passes with the last architecture.
                on_device = row[-4] and (row[1] in ("cicc", "ptxas", "nvlink") or "preprocessing 1" in row[1])
                key = row[-4].partition("_")[2] if on_device else "host"
                seconds[key] = seconds.get(key, 0) + float(row[-2]) / 1000
    return seconds


def main() -> int:
    tools, role, real, *arguments = sys.argv[1:]
    expanded = _expand_response_files(arguments)
    sources = [word for word in expanded if word.endswith(SOURCE_SUFFIXES)]
    if not sources and not any(word.endswith((".o", ".a")) for word in expanded):
        os.execv(real, [real, *arguments])
    with open(os.path.join(tools, "shim.json")) as file:
        added = json.load(file)
    if added and role != "other":
        arguments = with_variant_flags(role, arguments, added)
        expanded = _expand_response_files(arguments)
    if _NO_OUTPUT.intersection(expanded):
        os.execv(real, [real, *arguments])

    table = os.path.join(tools, f"time-{os.getpid()}.csv")
    timed = role == "nvcc" and not any(word.startswith(("--time", "-time")) for word in expanded)
    started = time.perf_counter()
    command = [real, *arguments, *(["--time", table] if timed else [])]
    pid = os.posix_spawn(real, command, {**os.environ, "BUILDMATRIX_IN_COMPILER": "1"})
    _, status, usage = os.wait4(pid, 0)
    code = os.waitstatus_to_exitcode(status)
    record = {
        "role": role,
        "program": real,
        "arguments": expanded,
        "sources": [os.path.abspath(source) for source in sources],
        "seconds": time.perf_counter() - started,
        "peak_memory": usage.ru_maxrss * 1024,
        "exit_code": code,
        "arch_seconds": _seconds_by_arch(table),
    }
    with open(os.path.join(tools, "commands.jsonl"), "ab", buffering=0) as log:
        log.write(json.dumps(record).encode() + b"\n")
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
