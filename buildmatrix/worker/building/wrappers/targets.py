"""Decides which GPU targets one nvcc command builds: the project's own, or the variant's."""

import os
import re
import subprocess

from ...compiler_command import Argument, Kind, Tool, has_option, read, targets_of
from .settings import ShimSettings
from .shown_gpu import CAPABILITY_MARKER

_TARGET = re.compile(r"(sm|compute)_(\d+)([af]?)")
_MAKES_ONE_TARGET = ("-ptx", "-cubin", "-optix-ir")
# How `nvcc --dryrun` names each image of a fatbin, in newer and in older toolkits.
_IMAGE = re.compile(r"kind=(elf|ptx),sm=(\w+)|profile=(\w+)")


def is_special(target: str) -> bool:
    """Return whether a target has instructions of its own, as sm_90a and sm_100f do."""
    return bool(_TARGET.fullmatch(target)) and target.endswith(("a", "f"))


def imposed(own: set[str], asked: list[str]) -> list[str]:
    """Return the asked targets with a file's special ones, each of which takes the place of its plain twin.

    A file that has only special targets is written for those alone, and keeps them.
    """
    special = sorted(filter(is_special, own))
    if special and len(special) == len(own):
        return special
    taken = {target[:-1] for target in special}
    return [*(target for target in asked if target.rstrip("af") not in taken), *special]


def gencode_for(expanded: list[str], tools: str, settings: ShimSettings) -> list[str] | None:
    """Return the options to put in place of a command's own choice of targets, or None to leave that alone."""
    flags = {target: flag for flag in settings["gencode"] for target in targets_of([flag])}
    if not flags:
        return None
    arguments = read(expanded, Tool.NVCC)
    own = targets_of(expanded)
    makes_one = any(a.option.name in _MAKES_ONE_TARGET or a.kind is Kind.NO_OUTPUT for a in arguments)
    if follows_the_variant(own, settings) or own == {"native"}:
        wanted = list(flags)
    elif (makes_one and own) or _is_for_link_time(own, arguments):
        return None
    elif settings["impose_archs"] or _are_the_shown_gpus(own, tools, settings):
        wanted = imposed(own, list(flags))
    else:
        return None  # and the read-back reports a mismatch
    if own == set(wanted) and not follows_the_variant(own, settings):
        return None
    options = [flags.get(t) or f"-gencode=arch=compute_{t.partition('_')[2]},code={t}" for t in wanted]
    return options[:1] if makes_one else options


def follows_the_variant(own: set[str], settings: ShimSettings) -> bool:
    """Return whether a build system passed no targets, or those that it was told. A `command` passes its own."""
    return settings["added"] is not None and own in (set(), set(settings["stand_in_targets"]))


def _is_for_link_time(own: set[str], arguments: list[Argument]) -> bool:
    return any(target.startswith("lto_") for target in own) or has_option(arguments, "-dlto")


def _are_the_shown_gpus(own: set[str], tools: str, settings: ShimSettings) -> bool:
    """Return whether the project asked what GPU there is, and then chose targets for nothing else."""
    shown = {str(capability) for capability in settings["gpus"].values()}
    matches = [_TARGET.fullmatch(target) for target in own]
    is_for_them = bool(own) and all(match and match[2] in shown and not match[3] for match in matches)
    return is_for_them and os.path.exists(os.path.join(tools, CAPABILITY_MARKER))


def without_targets(words: list[str]) -> list[str]:
    """Return an nvcc command without the options that choose targets."""
    return [word for argument in read(words, Tool.NVCC) if argument.kind is not Kind.TARGET for word in argument.words]


def unwrapped_environment() -> dict[str, str]:
    """Return this process's variables, with the one that has the wrappers run the real compiler and record nothing."""
    return {**os.environ, "BUILDMATRIX_IN_COMPILER": "1"}


def targets_made(nvcc: str, words: list[str]) -> set[str]:
    """Return the targets that a compile would make. nvcc is asked what its default is, and what "all" means."""
    named = {target for target in targets_of(words) if not target.startswith("lto_")}
    if targets_of(words) and all(map(_TARGET.fullmatch, named)):
        return named
    env = unwrapped_environment()
    steps = subprocess.run([nvcc, *words, "--dryrun"], env=env, capture_output=True, text=True, errors="replace")
    images = _IMAGE.findall(steps.stderr)
    return {profile or f"{'sm' if kind == 'elf' else 'compute'}_{code}" for kind, code, profile in images}


def for_one_target(words: list[str], targets: set[str]) -> list[str]:
    """Return an nvcc command for the oldest of its targets, without the options that say what it is to write."""
    codes = sorted((int(match[2]), match[3]) for match in map(_TARGET.fullmatch, targets) if match)
    oldest = [f"-arch=compute_{number}{suffix}" for number, suffix in codes[:1]]
    relocatable = ["-rdc=true"] if {"-dc", "--device-c"} & set(words) else []
    return [*for_reading_sources(read(words, Tool.NVCC)), *oldest, *relocatable]


def for_reading_sources(arguments: list[Argument]) -> list[str]:
    """Return a command without its targets, its other inputs, and the options that say what it is to write."""
    dropped = (Kind.TARGET, Kind.OUTPUT, Kind.NO_LINK)
    kept = [a for a in arguments if a.kind not in dropped and (a.kind is not Kind.INPUT or a.is_source)]
    return [word for argument in kept for word in argument.words]
