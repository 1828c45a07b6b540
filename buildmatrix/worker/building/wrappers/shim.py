"""Stands in front of each compiler: records what really ran and what it cost, and adds the variant's flags.

Flags go in here because build systems lose them: setuptools gives CXXFLAGS only to the link, CFLAGS
replaces Python's optimisation flags, and torch drops its architecture list on any flag holding "arch".
A `command` build passes its flags itself, and here their placeholders become flags again (see variant_flags.py).
"""

import json
import os
import re
import sys
import time

from ... import compiler_command
from ...compiler_command import Argument, Kind, Tool, escaped_for_nvcc, has_option, read, target_options, targets_of
from ...processes import kill_owned
from ..products.side_products import is_a_question, is_cmake_trial, is_feature_check
from ..replays import can_be_replayed, replay_of
from . import shown_gpu, targets
from .caller import Caller
from .compiler_run import CompilerRun
from .device_objects import keep_device_objects
from .early_stop import is_certain_mismatch
from .settings import PLACEHOLDER, SETTINGS_FILE, AddedFlags, ShimSettings
from .stubs import StubbedCompile

COMMANDS_FILE = "commands.jsonl"
_ANY_PLACEHOLDER = re.compile(PLACEHOLDER.format(r"\d+"))
_SIGNAL_EXIT_BASE = 128  # a shell reports death by signal N as 128 + N
_USUAL_TOOLKIT = re.compile(r"^/usr/local/cuda(?:-[\d.]+)?(?=/)")


def with_variant_targets(words: list[str], tools: str, settings: ShimSettings) -> tuple[list[str], list[str]]:
    """Return an nvcc command with the targets that it is to build, and the project's own if they were replaced."""
    expanded = expand_response_files(words, Tool.NVCC)
    gencode = targets.gencode_for(expanded, tools, settings)
    if gencode is None:
        return words, []
    are_targets_in_a_file = target_options(words) != target_options(expanded)
    others = targets.without_targets(expanded if are_targets_in_a_file else words)
    own = targets_of(expanded)
    return [*others, *gencode], [] if targets.follows_the_variant(own, settings) else sorted(own)


def with_variant_toolkit(words: list[str], tool: Tool, tools: str) -> list[str]:
    """Return the command with the variant's toolkit searched ahead of each folder of one under /usr/local."""
    searched = []
    for argument in read(words, tool):
        if argument.option.name in ("-I", "-L", "-isystem") and _USUAL_TOOLKIT.match(argument.value or ""):
            searched += [argument.option.name, _USUAL_TOOLKIT.sub(lambda _: f"{tools}/cuda", argument.value or "")]
        searched += argument.words
    return searched


def with_variant_flags(words: list[str], tool: Tool, added: AddedFlags) -> list[str]:
    """Return the command with the variant's flags last, so that they win over the project's."""
    arguments = read(expand_response_files(words, tool), tool)
    link_flags = added["link"] if compiler_command.links(arguments) else []
    if tool is Tool.HOST:
        is_cxx = any(not source.endswith(".c") for source in compiler_command.sources(arguments))
        return [*words, *(added["cxx"] if is_cxx else []), *link_flags]
    if not has_option(arguments, "-ccbin"):
        words = [*words, "-ccbin", added["host_compiler"]]
    return [*words, *added["nvcc"], *(f"-Xcompiler={escaped_for_nvcc(flag)}" for flag in link_flags)]


def without_placeholders(words: list[str], tool: Tool, settings: ShimSettings) -> list[str]:
    """Return the command with each placeholder replaced by the flag that it stands for."""
    expanded = expand_response_files(words, tool)
    if not any(_ANY_PLACEHOLDER.search(word) for word in expanded):
        return words
    restored = []
    for argument in read(expanded, tool):
        is_forwarded_by_nvcc = tool is Tool.NVCC and argument.kind is Kind.FORWARDER
        for word in argument.words:
            for placeholder, flag in settings["nvcc_placeholders"].items():
                word = word.replace(placeholder, flag)
            for placeholder, flag in settings["host_placeholders"].items():
                word = word.replace(placeholder, escaped_for_nvcc(flag) if is_forwarded_by_nvcc else flag)
            restored.append(word)
    return restored


def with_path_rejoined(words: list[str], path: str) -> list[str]:
    """Return the command with this path whole again, wherever it was cut at its spaces.

    conda's Python names its prefix in its own CFLAGS without quotes, and setuptools cuts those at every space.
    """
    separator = "\0"  # no argument can hold it
    if " " not in path or not words:
        return words
    return separator.join(words).replace(path.replace(" ", separator), path).split(separator)


def expand_response_files(words: list[str], tool: Tool, folder: str = "") -> list[str]:
    """Return the command with the words of each `@file` or `--options-file` in its place."""
    expanded: list[str] = []
    for argument in read(words, tool):
        value = argument.value or ""
        names_a_file = argument.kind is Kind.RESPONSE_FILE or (argument.kind is Kind.INPUT and value.startswith("@"))
        path = os.path.join(folder, value.removeprefix("@"))
        if names_a_file and os.path.isfile(path):
            with open(path, errors="replace") as file:
                expanded += compiler_command.shell_words(file.read())
        else:
            expanded += argument.words
    return expanded


def handles_code(arguments: list[Argument]) -> bool:
    """Return False for a question to the compiler, such as `-dumpversion`."""
    files = [leaf for leaf in compiler_command.leaves(arguments) if leaf.kind in (Kind.INPUT, Kind.OUTPUT)]
    return any(file.is_source or (file.value or "").endswith((".o", ".a")) for file in files)


def _as_the_variant_asks(
    words: list[str], role: str, tools: str, settings: ShimSettings
) -> tuple[list[str], list[str]]:
    """Return the command to run in place of the project's, and the targets of its own that were replaced."""
    tool = compiler_command.tool_of(role)
    replaced: list[str] = []
    if settings["uses_cuda"]:
        words = with_variant_toolkit(words, tool, tools)
    if tool is Tool.NVCC:
        # nvcc would add these itself, unseen.
        before, after = (os.environ.pop(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
        words = [*compiler_command.shell_words(before), *words, *compiler_command.shell_words(after)]
        words, replaced = with_variant_targets(words, tools, settings)
    if settings["added"] and role != "other":
        words = with_variant_flags(words, tool, settings["added"])
    return words, replaced


def _compiler_run(caller: Caller, words: list[str], tools: str, settings: ShimSettings, is_check: bool) -> CompilerRun:
    """Return the command, ready to be carried out."""
    role, real, *_ = caller.words
    tool = compiler_command.tool_of(role)
    arguments = read(expand_response_files(words, tool), tool)
    sources = compiler_command.sources(arguments)
    if is_check and settings["gpus"] and any(map(shown_gpu.asks_the_runtime, sources)):
        header = ["-include", os.path.join(tools, shown_gpu.HEADER)]
        words, arguments = [*words, *header], [*arguments, *read(header, tool)]
        if not any("CompilerABI" in source for source in sources):  # CMake asks that of every project
            open(os.path.join(tools, shown_gpu.CAPABILITY_MARKER), "a").close()
    splits_time = tool is Tool.NVCC and not has_option(arguments, "-time")
    return CompilerRun(caller, [real, *words], arguments, tools, splits_time)


def _answer_in_a_dry_run(caller: Caller, words: list[str], tools: str, settings: ShimSettings) -> int:
    """Run a check, and record nothing. CMake's first trials may have targets that this toolkit cannot build."""
    code = _exit_code_of(_compiler_run(caller, words, tools, settings, True).through_the_store(settings["store"]))
    if code and target_options(words) and any("CMakeCUDACompiler" in word for word in words):
        run = _compiler_run(caller, targets.without_targets(words), tools, settings, True)
        return _exit_code_of(run.through_the_store(settings["store"]))
    return code


def _exit_code_of(call: dict[str, object]) -> int:
    code = call["exit_code"]
    assert isinstance(code, int)
    return code if code >= 0 else _SIGNAL_EXIT_BASE + abs(code)


def _is_for_unwrapped_nvcc(sources: list[str]) -> bool:
    return any("tmpxft_" in source for source in sources)


def _record(tools: str, call: dict[str, object]) -> None:
    # One unbuffered write, so that the lines of parallel compiles do not mix.
    with open(os.path.join(tools, COMMANDS_FILE), "ab", buffering=0) as log:
        log.write(json.dumps(call).encode() + b"\n")


def _stop_the_build(tools: str) -> None:
    print("buildmatrix stops the build here: this command makes a mismatch certain.", file=sys.stderr, flush=True)
    kill_owned(os.path.dirname(tools))


def carry_out(caller: Caller, tools: str, settings: ShimSettings) -> None:
    """See one call of a wrapper through. Its words are a role, the real compiler and that one's arguments."""
    started, started_ns = time.monotonic(), time.time_ns()
    role, real, *words = caller.words
    tool = compiler_command.tool_of(role)
    words = with_path_rejoined(words, settings["python_prefix"])
    words = without_placeholders(words, tool, settings)
    if not handles_code(read(expand_response_files(words, tool), tool)):
        return caller.become([real, *words])
    words, replaced = _as_the_variant_asks(words, role, tools, settings)
    expanded = expand_response_files(words, tool)
    arguments = read(expanded, tool)
    if any(argument.kind is Kind.NO_OUTPUT for argument in arguments):
        return caller.become([real, *words])

    sources = [os.path.abspath(source) for source in compiler_command.sources(arguments)]
    call: dict[str, object] = {  # the fields of build_result.CompilerCall
        "role": role, "program": real, "arguments": expanded, "sources": sources, "replaced_targets": replaced,
        "seconds": 0.0, "peak_memory": 0, "exit_code": 0, "arch_seconds": {},
    }  # fmt: skip
    build_started = os.path.getmtime(os.path.join(tools, SETTINGS_FILE))
    is_check = is_cmake_trial(sources, expanded) or is_feature_check(sources, build_started) or is_a_question(arguments)
    if role in settings["stubbed"] and not (is_check or _is_for_unwrapped_nvcc(sources)):
        stubbed = StubbedCompile(tools, role, real, expanded, settings)
        call |= {"exit_code": stubbed.run(), "checked": stubbed.checked, "stubbed_targets": sorted(stubbed.targets)}
    elif is_check and settings["is_dry_run"]:
        return caller.exit(_answer_in_a_dry_run(caller, words, tools, settings))
    elif not (is_check or settings["stubbed"]) and is_certain_mismatch(role, real, expanded, settings):
        _record(tools, call | {"stopped_the_build": True})
        _stop_the_build(tools)
        return caller.exit(1)
    else:
        run = _compiler_run(caller, words, tools, settings, is_check)
        call |= run.through_the_store(None if _is_for_unwrapped_nvcc(sources) else settings["store"])
        if role == "nvcc" and not (is_check or call["exit_code"]) and compiler_command.compiles_device_code(arguments):
            keep_device_objects(tools, arguments, run.files_read)
        if run.files_read is not None and can_be_replayed(arguments, run.files_written):
            call["replay"] = replay_of(role, real, arguments, run.files_read, started_ns)
    _record(tools, call | {"started": started, "ended": time.monotonic(), "wrapper_cpu": caller.own_cpu})
    return caller.exit(_exit_code_of(call))
