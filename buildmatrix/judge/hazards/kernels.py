"""The harm in the kernels that one GPU would run."""

import math
from collections import defaultdict
from collections.abc import Iterator

from buildmatrix.binary.coverage import Running
from buildmatrix.binary.names import function_of
from buildmatrix.binary.nvidia.occupancy import MOST_THREADS, MULTIPROCESSORS, demand_of, largest_block, resident_warps
from buildmatrix.hazard_kinds import HazardKind
from buildmatrix.judge.hazards.hazard import Harm

USUAL_BLOCK = 256  # threads; taken for a kernel that has no launch bounds
_WORTH_KEEPING = ("tensor_core", "async_copy", "vector_load", "vector_store")  # the gravest loss first

Found = Iterator[tuple[HazardKind, Harm]]


def harms_in(head: dict[str, Running], capability: int, hollow: set[str]) -> Found:
    """Yield what is amiss in the kernels of one file. `hollow` are stubs that a newer target has real code for."""
    for name, new in head.items():
        # Libraries have kernels that are empty on purpose, such as CUB's. Those take no parameters.
        # AMD's have them with parameters too, one for each processor.
        if new.kernel.is_stub and (name in hollow or not (name.endswith("v") or new.target.amd_name)):
            yield HazardKind.STUB, Harm(name, None, new, 0, 0, name in hollow)
        elif stack := new.kernel.stack:
            yield HazardKind.SPILL, Harm(name, None, new, 0, stack, stack)
        demand = demand_of(new.kernel, new.target)
        allowed = new.kernel.max_threads or MOST_THREADS
        if demand and capability in MULTIPROCESSORS and (most := largest_block(demand, capability)) < allowed:
            yield HazardKind.LAUNCH_LIMIT, Harm(name, None, new, allowed, most, allowed - most)


def harms_between(base: dict[str, Running], head: dict[str, Running], capability: int) -> Found:
    """Yield what got worse in the kernels of one file."""
    # A kernel that spills under a new name may be an old one, renamed.
    old_stacks = [old.kernel.stack or 0 for name, old in base.items() if name not in head]
    had_machine_code = not base or any(not old.target.is_ptx for old in base.values())
    tolerated = max(old_stacks, default=0)
    renamed = _renamed(base, head)
    for name, new in head.items():
        old = base.get(name) or renamed.get(name)
        if old is None:
            if had_machine_code and (stack := new.kernel.stack or 0) > tolerated and not new.kernel.is_stub:
                yield HazardKind.SPILL, Harm(name, None, new, 0, stack, stack / 2)
        elif new.kernel.is_stub:
            if old.kernel.is_stub is False:
                yield HazardKind.STUB, Harm(name, old, new, 0, 0, old.kernel.size)
        elif old.kernel != new.kernel and not old.kernel.is_stub:  # real code takes more than a stub, and is no harm
            yield from _resources(name, old, new, capability)
            yield from _instructions(name, old, new)
            yield from _checks_and_maths(name, old, new)


def _renamed(base: dict[str, Running], head: dict[str, Running]) -> dict[str, Running]:
    """Return the old code of each kernel that got other parameters or another namespace, or became a template.

    It takes a function's name that only one kernel had. Of several new instances, it matters only if all are stubs.
    """
    gone, added = base.keys() - head.keys(), head.keys() - base.keys()
    if not (gone and added):
        return {}
    old: dict[str, list[str]] = defaultdict(list)
    new: dict[str, list[str]] = defaultdict(list)
    for names, by_function in ((base, old), (added, new)):
        for name in names:
            by_function[function_of(name).rpartition("::")[2]].append(name)
    return {
        name: base[old[function][0]]
        for function, names in new.items()
        if len(old[function]) == 1 and old[function][0] in gone
        if len(names) == 1 or all(head[name].kernel.is_stub for name in names)
        for name in names
    }


def _resources(name: str, old: Running, new: Running, capability: int) -> Found:
    before, after = demand_of(old.kernel, old.target), demand_of(new.kernel, new.target)
    if not (before and after):
        return
    old_stack, new_stack = old.kernel.stack or 0, new.kernel.stack or 0
    if new_stack > old_stack:
        yield HazardKind.SPILL, Harm(name, old, new, old_stack, new_stack, new_stack - old_stack)
    if before == after or capability not in MULTIPROCESSORS:
        return
    # A size that the launch bounds of either side rule out is not the doing of registers.
    bounds = min(old.kernel.max_threads or math.inf, new.kernel.max_threads or math.inf)
    could, can = (int(min(largest_block(demand, capability), bounds)) for demand in (before, after))
    if can < could:
        yield HazardKind.LAUNCH_LIMIT, Harm(name, old, new, could, can, 1 - can / could)
    threads = min(could, can) if math.isfinite(bounds) else min(could, can, USUAL_BLOCK)
    if threads:
        had, has = (resident_warps(demand, capability, threads) for demand in (before, after))
        if has < had:
            yield HazardKind.OCCUPANCY, Harm(name, old, new, had, has, 1 - has / had, about=str(threads))


def _instructions(name: str, old: Running, new: Running) -> Found:
    """Yield each kind of instruction that a kernel lost or gained altogether. Mere counts move with any unrolling."""
    before, after = old.kernel.instructions, new.kernel.instructions
    if not (before and after):
        return
    # The assembler adds FP64 of its own, so PTX and machine code do not compare in that.
    if after.fp64 and not before.fp64 and (old.target.is_ptx == new.target.is_ptx or new.target.is_ptx):
        yield HazardKind.INSTRUCTIONS, Harm(name, old, new, 0, after.fp64, _gravity(0.5, after.fp64), about="fp64")
    for position, kind in enumerate(_WORTH_KEEPING):
        if (had := getattr(before, kind)) and getattr(after, kind) == 0:
            yield HazardKind.INSTRUCTIONS, Harm(name, old, new, had, 0, _gravity(position, had), about=kind)


def _checks_and_maths(name: str, old: Running, new: Running) -> Found:
    before, after = old.kernel.instructions, new.kernel.instructions
    had, has = (each.total or 0 if each else 0 for each in (before, after))
    if new.kernel.asserts and old.kernel.asserts is False:
        yield HazardKind.ASSERTS, Harm(name, old, new, had, has, has - had)
    if not (before and after) or before.fp32 is None or after.fp32 is None:
        return
    # Exact division and the maths library flush in a few places of their own, and a flag does so in all.
    flushed, flushes = (2 * (each.flushing or 0) > (each.fp32 or 0) for each in (before, after))
    if flushes and not flushed:
        yield HazardKind.FAST_MATH, Harm(name, old, new, had, has, 1, about="flushing")
    elif after.approximate and not before.approximate and after.fp32 <= before.fp32:
        yield HazardKind.FAST_MATH, Harm(name, old, new, had, has, 0, about="approximate")


def _gravity(position: float, count: int) -> float:
    """Return a rank by the kind of instruction first, and by their number within it."""
    return -position - 1 / (2 + count)
