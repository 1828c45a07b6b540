"""Tells from one compiler command whether the read-back of the whole build is certain to find a mismatch.

In doubt it says no: the build then goes on, and the read-back decides.
"""

import os
import re
import subprocess
from pathlib import PurePath

from ... import compiler_command
from ...compiler_command import Argument, Tool, read
from ..products.side_products import has_main, is_side_product
from .settings import ShimSettings
from .targets import for_one_target, targets_made, unwrapped_environment

_KERNEL_IN_SOURCE = re.compile(rb"^[^/*\n]*(__global__|<<<)", re.MULTILINE)
_KERNEL_AFTER_PREPROCESSING = b"((global))"
_CMAKE_OBJECT = re.compile(r"CMakeFiles/([^/]+)\.dir/")


def is_certain_mismatch(role: str, real: str, words: list[str], settings: ShimSettings) -> bool:
    """Return whether this command uses another compiler, standard library or target than the variant asks for."""
    arguments = read(words, compiler_command.tool_of(role))
    sources = compiler_command.sources(arguments)
    if not sources or settings["chooses_its_compiler"]:
        return False
    if role == "other":
        return True
    if role == "host":
        is_cxx = any(not source.endswith(".c") for source in sources)
        return is_cxx and compiler_command.stdlib_of(arguments) != settings["stdlib"]
    asked = compiler_command.targets_of(settings["gencode"])
    if not asked or settings["impose_archs"] or not compiler_command.compiles_device_code(arguments):
        return False
    if compiler_command.targets_of(words) == asked or not _goes_into_an_artifact(arguments, settings):
        return False
    made = targets_made(real, words)
    return not made <= asked and holds_kernels(real, words, made)


def holds_kernels(nvcc: str, words: list[str], targets: set[str]) -> bool:
    """Return whether a compile has kernels, its own or a header's. The targets of one with none do not count."""
    sources = compiler_command.sources(read(words, Tool.NVCC))
    if any(_KERNEL_IN_SOURCE.search(_content(source)) for source in sources):
        return True
    env = unwrapped_environment()
    preprocessed = subprocess.run([nvcc, *for_one_target(words, targets), "-E"], env=env, capture_output=True).stdout
    return _KERNEL_AFTER_PREPROCESSING in preprocessed


def _goes_into_an_artifact(arguments: list[Argument], settings: ShimSettings) -> bool:
    source_folder = settings["source"]
    sources = [os.path.relpath(source, source_folder) for source in compiler_command.sources(arguments)]
    if any(source.startswith("..") or is_side_product(source) for source in sources):
        return False
    output = compiler_command.output_of(arguments) or ""
    if compiler_command.links(arguments):
        return _is_artifact(output, settings)
    if not compiler_command.has_option(arguments, "-c", "-dc", "-dw"):
        return False
    if output == os.devnull or is_side_product(os.path.basename(output)):
        return False
    if (product := _cmake_product(output)) and not product.endswith(".a"):
        return _is_artifact(product, settings)
    if _may_build_an_unmeasured_library(settings):
        return False
    return not any(has_main(os.path.join(source_folder, source)) for source in sources)


def _is_artifact(path: str, settings: ShimSettings) -> bool:
    name = PurePath(os.path.relpath(path or "a.out", settings["source"]))
    patterns = [pattern for pattern in settings["artifacts"] if not pattern.endswith(".whl")]
    return any(map(name.match, patterns)) if patterns else ".so" in name.suffixes and not is_side_product(name.name)


def _may_build_an_unmeasured_library(settings: ShimSettings) -> bool:
    """Return whether the recipe's command or the build's scripts name a library that its artifacts leave out."""
    patterns = [PurePath(pattern).name for pattern in settings["artifacts"] if not pattern.endswith(".whl")]
    scripts = [name for name in os.listdir() if name.endswith((".sh", "akefile", ".mk"))]
    text = " ".join([settings["command"], *(os.fsdecode(_content(name)) for name in scripts)])
    libraries = re.findall(r"[\w.+-]+\.so\b", text)
    return bool(patterns) and any(not any(map(PurePath(name).match, patterns)) for name in libraries)


def _cmake_product(output: str) -> str | None:
    """Return the library or program that CMake makes of an object file, if the build is CMake's with ninja."""
    if not (target := _CMAKE_OBJECT.search(output)):
        return None
    rule = rf"^build (\S+)[^:\n]*: \w+_LINKER__{re.escape(target[1])}_"
    found = re.search(rule, os.fsdecode(_content("build.ninja")), re.MULTILINE)
    return found[1] if found else None


def _content(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
