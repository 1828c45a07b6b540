"""Decides how a variant's flags reach the compilers: added by the wrappers, or in a `command` build's variables.

No quoting of a variable suits every reader: `$CXXFLAGS` in a shell keeps quotes as text, while make, `eval` and
CMake hand the value to a shell that takes them off. So a flag that would need quoting travels as a placeholder,
a plain word that the wrapper turns back into the flag.
"""

import shlex
import sys

from ...spec import BuildSpec, Home
from ..compile_store.records import StoreRequest
from .settings import PLACEHOLDER, AddedFlags, ShimSettings
from .toolchain import driver_names, syntax_only_option


def passes_its_own_flags(spec: BuildSpec) -> bool:
    """Return whether the build gets the variant's flags in variables. Otherwise the wrappers add them."""
    return spec.system == "command" and "compiler" not in spec.withheld


def shim_settings(home: Home, spec: BuildSpec, store: StoreRequest | None = None) -> ShimSettings:
    """Return the settings of this variant's wrappers, which are already laid out."""
    settings = ShimSettings(
        added=None,
        host_placeholders={},
        nvcc_placeholders={},
        python_prefix=sys.base_prefix,
        source=str(home.source.resolve()),
        syntax_only=syntax_only_option(home) if spec.stubbed and not spec.is_dry_run else [],
        store=store,
        command=spec.command or "",
        gencode=spec.gencode,
        stand_in_targets=spec.stand_in_targets,
        impose_archs=spec.impose_archs,
        gpus=spec.gpus,
        stdlib=spec.stdlib,
        uses_cuda=spec.uses_cuda,
        artifacts=spec.artifacts,
        stubbed=spec.stubbed,
        syntax_seconds=spec.syntax_seconds,
        is_dry_run=spec.is_dry_run,
        chooses_its_compiler="compiler" in spec.withheld,
    )
    if passes_its_own_flags(spec):
        for (variable, flag), placeholder in _placeholders(home, spec).items():
            placeholders = settings["nvcc_placeholders"] if variable == "CUDAFLAGS" else settings["host_placeholders"]
            placeholders[placeholder] = flag
        return settings
    _, cxx = driver_names(spec)
    settings["added"] = AddedFlags(
        cxx=[*spec.cxx_flags, *_stdlib_compile_flags(spec)],
        link=[*_stdlib_link_flags(spec), *spec.link_flags],
        nvcc=spec.nvcc_flags,
        host_compiler=str(home.tools / "bin" / cxx),
    )
    return settings


def flag_variables(home: Home, spec: BuildSpec) -> dict[str, str]:
    """Return CXXFLAGS, LDFLAGS and CUDAFLAGS for a `command` build, each after the recipe's own value."""
    placeholders = _placeholders(home, spec)
    variables = {}
    for variable, flags in _flags_by_variable(home, spec).items():
        words = [placeholders.get((variable, flag), flag) for flag in flags]
        variables[variable] = " ".join([spec.variables.get(variable, ""), *words]).strip()
    return variables


def _flags_by_variable(home: Home, spec: BuildSpec) -> dict[str, list[str]]:
    _, cxx = driver_names(spec)
    search = [f"-L{home.tools / 'cuda' / 'lib64'}"] if spec.uses_cuda else []
    return {
        "CXXFLAGS": [*_stdlib_compile_flags(spec), *spec.cxx_flags],
        "LDFLAGS": [*search, *_stdlib_link_flags(spec), *spec.link_flags],
        "CUDAFLAGS": ["-ccbin", cxx, *spec.gencode, *spec.nvcc_flags],
    }


def _placeholders(home: Home, spec: BuildSpec) -> dict[tuple[str, str], str]:
    """Return a placeholder for each variable and flag that a shell would change."""
    awkward = [
        (variable, flag)
        for variable, flags in _flags_by_variable(home, spec).items()
        for flag in flags
        if shlex.quote(flag) != flag
    ]
    return {key: PLACEHOLDER.format(number) for number, key in enumerate(awkward)}


def _stdlib_compile_flags(spec: BuildSpec) -> list[str]:
    return ["-stdlib=libc++"] if spec.stdlib == "libc++" else []


def _stdlib_link_flags(spec: BuildSpec) -> list[str]:
    if spec.stdlib == "libc++" and (spec.torch or spec.uses_cuda):
        # .cu files and torch still use libstdc++. It goes first, so that one runtime handles all exceptions.
        return ["-nostdlib++", "-Wl,--no-as-needed", "-l:libstdc++.so.6", "-lc++"]
    return _stdlib_compile_flags(spec)
