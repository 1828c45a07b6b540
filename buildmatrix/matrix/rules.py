"""Why a configuration cannot be built, known before anything is installed."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from buildmatrix.matrix.archs import Target, Targets
from buildmatrix.matrix.toolkits import (
    OLDEST_MANAGED_CUDA,
    RENAMED_TARGETS,
    TORCH_PYTHON,
    Release,
    cuda_of_torch,
    named,
    newest_for_torchs_helper,
    release_of,
    toolkits,
)
from buildmatrix.matrix.variant import Compiler

OVERRIDE_FLAG = "-allow-unsupported-compiler"


class Objection(NamedTuple):
    """A reason not to build a configuration. One that is not fatal is a warning."""

    text: str
    fatal: bool = True


@cache
def objections(
    cuda: str | None,
    torch: str | None,
    compiler: Compiler,
    stdlib: str,
    targets: Targets,
    *,
    managed: bool,
    python: str,
    torch_helper: bool,
    overridden: bool,
) -> tuple[Objection, ...]:
    """Return all that speaks against building with these tools and targets.

    `managed` says that buildmatrix installs the tools, `torch_helper` that torch's build helper checks the compiler
    too, and `overridden` that nvcc is told to accept any compiler.
    """
    found = list(_objections_to_torch(torch, python if managed else None))
    found += _doubts_of_torchs_helper(torch if torch_helper else None, compiler, targets)
    if stdlib == "libc++" and compiler.family == "gcc":
        found.append(Objection("gcc cannot build with libc++: it has no -stdlib option. Use clang for libc++."))
    for target in targets:
        if target.suffix == "f" and not target.is_ptx and target._replace(suffix="") in targets:
            plain = target._replace(suffix="").dotted
            found.append(Objection(f"nvcc cannot build {plain} together with {target.dotted}. Keep one of them."))
    if release := release_of(cuda):
        found += _torch_objections(release, torch if managed else None)  # a system torch may be built with any CUDA
        if managed and release < OLDEST_MANAGED_CUDA:
            advice = 'Use tools = "system" for it.'
            found.append(
                Objection(f"CUDA {cuda} is older than {named(OLDEST_MANAGED_CUDA)}, the oldest managed. {advice}")
            )
        elif release in toolkits():
            found += _target_objections(release, targets)
            found += _compiler_objections(release, compiler, torch if torch_helper else None, overridden)
        elif min(toolkits()) < release < max(toolkits()):
            nearest = named(max(known for known in toolkits() if known < release))
            found.append(Objection(f"There is no CUDA {named(release)}. The release before it is {nearest}."))
        else:
            text = f"CUDA {cuda} is unknown to buildmatrix's tables, so its targets and compilers are not checked."
            found.append(Objection(text, fatal=False))
    return tuple(found)


def _objections_to_torch(torch: str | None, python: str | None) -> Iterator[Objection]:
    build = (torch or "").partition("+")[2]
    if build.startswith(("rocm", "xpu")):
        yield Objection(
            f"torch {torch} is not for NVIDIA's GPUs, and a recipe builds with nvcc. "
            "Watch the project's own build with `buildmatrix record`."
        )
    newest = TORCH_PYTHON.get(release_of(torch) or (0, 0))
    if newest and (release_of(python) or newest) > newest:
        yield Objection(f"torch {torch} has no wheel for Python {python}. Use Python {named(newest)} or older.")


def _doubts_of_torchs_helper(torch: str | None, compiler: Compiler, targets: Targets) -> Iterator[Objection]:
    """Yield warnings only, since a project may pass its own targets, or include few of torch's headers."""
    if not (release := release_of(torch)):
        return
    for target in targets:
        first = (2, 6) if target.number >= 100 else (2, 2) if target.suffix else release
        if release < first:
            text = f"torch {torch} refuses {target.dotted} in TORCH_CUDA_ARCH_LIST. Use a newer torch."
            yield Objection(text, fatal=False)
    if release >= (2, 4) and compiler.family == "gcc" and compiler.major and compiler.major < 9:
        yield Objection(f"The headers of torch {torch} need gcc 9 or newer.", fatal=False)


def _torch_objections(release: Release, torch: str | None) -> Iterator[Objection]:
    built_with = cuda_of_torch(torch)
    if built_with and built_with[0] != release[0]:
        yield Objection(
            f"torch {torch} is built with CUDA {named(built_with)} and refuses CUDA {named(release)}. "
            f"Use CUDA {built_with[0]}.x, or a version of torch that has a build for CUDA {release[0]}. "
            'One such as "2.9.0+cu130" needs environment.extra_index_url.'
        )


def _target_objections(release: Release, targets: Targets) -> Iterator[Objection]:
    codes = toolkits()[release].codes
    for target in {t.code: t for t in targets if t.code not in codes}.values():
        having = [known for known, toolkit in toolkits().items() if target.code in toolkit.codes]
        renamed = target._replace(number=RENAMED_TARGETS.get(target.number, target.number))
        if renamed.code in codes:
            advice = f'It calls that GPU {renamed.dotted}: write "{renamed.dotted}".'
        elif not having:
            advice = "No known toolkit has it: check the spelling."
        elif having[-1] < release:
            advice = f"The last toolkit that has it is CUDA {named(having[-1])}."
        else:
            advice = f"The first toolkit that has it is CUDA {named(having[0])}"
            older = [int(code) for code in codes if code.isdigit() and int(code) <= target.number]
            advice += f'; or build "{Target(is_ptx=True, number=max(older)).dotted}+PTX", which runs there through JIT.'
        yield Objection(f"CUDA {named(release)} cannot build {target.dotted}. {advice}")


def _compiler_objections(
    release: Release, compiler: Compiler, torch: str | None, overridden: bool
) -> Iterator[Objection]:
    if compiler.major is None:
        return
    family = compiler.family
    newest = toolkits()[release].newest[family]
    if compiler.major > newest:
        limit = f"CUDA {named(release)} supports {family} up to {newest}, not {compiler.version}."
        if overridden:
            yield Objection(f"{limit} Building anyway because of {OVERRIDE_FLAG}.", fatal=False)
        else:
            yield Objection(f"{limit} Use {family}@{newest} or a newer CUDA, or add the nvcc flag {OVERRIDE_FLAG}.")
    elif compiler.major > (most := newest_for_torchs_helper(torch, release, family) or newest):
        limit = f"torch {torch}'s build helper accepts {family} up to {most} with CUDA {named(release)}."
        advice = f"Building anyway because of {OVERRIDE_FLAG}." if overridden else f"Use that, or add {OVERRIDE_FLAG}."
        yield Objection(f"{limit} {advice}", fatal=not overridden)
