"""Decides what a first recipe says about targets: the release's list, the project's own, or a guess."""

import re
from dataclasses import dataclass, field, replace

from buildmatrix.matrix.archs import Targets, number_list, torch_list
from buildmatrix.matrix.scaffold.findings import Findings, Settings
from buildmatrix.matrix.scaffold.targets import COMPUTES_TARGETS, NamedTargets, ShippedTargets
from buildmatrix.matrix.toolkits import Release, named

_USUAL_LISTS = {"ampere": "8.0", "wide": "8.0;9.0"}
_AMPERE = 80
_MOST_CANDIDATES = 6
_COMPILES_CUDA = re.compile(r"CUDAExtension\(|= CUDAExtension\b")


@dataclass
class ArchsPlan:
    """The entries of [matrix.archs], and the keys that hand them to the project."""

    lists: dict[str, str] = field(default_factory=dict)
    is_on: bool = True  # or the lists and impose_archs are only offered, in comments
    place: str = ""
    notes: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)
    offered: Settings = field(default_factory=Settings)  # in comments
    imposes: str = ""  # the reason for impose_archs


def plan_archs(found: Findings, targets: ShippedTargets, cuda: Release) -> ArchsPlan:
    """Return the plan that builds what the project ships with this toolkit."""
    if released := targets.released(cuda):
        plan = _cheap_offer(released, cuda) if released.verbatim else _listed("release", released, found, cuda)
        return replace(plan, notes=_other_lists(released, targets.in_the_release) + plan.notes)
    if not (own := targets.own(cuda)):
        plan = _guess(found)
    elif own.targets and _needs_to_see_a_gpu(found):
        plan = _listed("own", own, found, cuda)
        plan.notes.append("The project's own list. Its CUDA code is built only if it is shown a GPU, as a list does.")
    else:  # CMAKE_ARGS cannot be set twice
        is_taken = found.arch_lists.env.keys() & found.switches.env.keys()
        plan = _cheap_offer(own, cuda, None if is_taken else found.arch_lists)
    hints = {f"{name}={value}": place for name, value, place in reversed(targets.hints[:_MOST_CANDIDATES])}
    notes = [f"  {text} ({place})" for text, place in reversed(hints.items())]
    heading = ["The release job sets these, which init could not follow to this build:"] if notes else []
    return replace(plan, notes=heading + notes + plan.notes)


def _guess(found: Findings) -> ArchsPlan:
    computes = found.code_for(found.facts).place_of(COMPUTES_TARGETS)
    return ArchsPlan(
        _USUAL_LISTS,
        notes=["These lists are a guess, since none was found in the project. The first is the baseline."],
        settings=found.arch_lists,
        imposes=computes and f"{computes} works out targets; each list takes their place",
    )


def _listed(label: str, shipped: NamedTargets, found: Findings, cuda: Release) -> ArchsPlan:
    lacking = shipped.lacking_in(cuda)
    buildable = tuple(target for target in shipped.targets if target not in lacking)
    notes = [f"CUDA {named(cuda)} cannot build {_spelled(lacking)}, which is left out."] if lacking else []
    lists = {label: _spelled(buildable)} if buildable else _USUAL_LISTS
    return ArchsPlan(lists, place=shipped.place, notes=notes, settings=found.arch_lists)


def _cheap_offer(shipped: NamedTargets, cuda: Release, own_variable: Settings | None = None) -> ArchsPlan:
    """Return the plan that leaves the targets to the project, with one short list in comments."""
    lacking, offered = shipped.lacking_in(cuda), own_variable or Settings()
    purpose = f"CUDA {named(cuda)} cannot build {_spelled(lacking)}, so" if lacking else "For a cheaper build,"
    usable = [target for target in shipped.targets if target not in lacking]
    short = min(usable, key=lambda target: (target.number < _AMPERE, target.number), default=None)
    return ArchsPlan(
        {"short": short.dotted if short else _USUAL_LISTS["ampere"]},
        is_on=False,
        notes=[
            f"The project's own targets are built: {shipped.place}",
            f"{purpose} turn on these lines, and {', '.join(offered.given) or 'impose_archs'} above.",
        ],
        settings=shipped.verbatim or Settings(),
        offered=offered,
        imposes="" if offered else "with [matrix.archs], in place of the project's own targets",
    )


def _needs_to_see_a_gpu(found: Findings) -> bool:
    with_one, without = (found.code_for(replace(found.facts, sees_a_gpu=sees)).text for sees in (True, False))
    return bool(_COMPILES_CUDA.search(with_one)) and not _COMPILES_CUDA.search(without)


def _other_lists(chosen: NamedTargets, candidates: list[NamedTargets]) -> list[str]:
    newest_first = sorted(candidates, key=lambda each: each.toolkits, reverse=True)
    others: dict[Targets, str] = {}
    for each in newest_first:
        if each.targets and each.targets != chosen.targets:
            spelled = number_list(each.targets) if each.verbatim else _spelled(each.targets)
            others.setdefault(each.targets, f"  {spelled} ({each.place})")
    lines = list(others.values())
    if len(lines) > _MOST_CANDIDATES:
        lines[_MOST_CANDIDATES:] = [f"  and {len(lines) - _MOST_CANDIDATES} more"]
    return ["The release job's other lists:", *lines] if lines else []


def _spelled(targets: Targets) -> str:
    """Return a list as torch spells it, or by nvcc's names if it has PTX with no machine code, which torch cannot."""
    has_bare_ptx = any(target._replace(is_ptx=False) not in targets for target in targets)
    return " ".join(map(str, targets)) if has_bare_ptx else torch_list(targets)
