"""What a kernel's registers and shared memory allow on a GPU. The tests hold it to NVIDIA's cuda_occupancy.h.

Shared memory that is asked for at the launch is not in the binary, so it is taken to be none.
"""

from functools import cache
from typing import NamedTuple

from buildmatrix.binary.facts import Kernel
from buildmatrix.matrix.archs import Target

WARP = 32
MOST_THREADS = 1024
_KIB = 1024
_MOST_STATIC_SHARED = 48 * _KIB
_REGISTERS_PER_ALLOCATION = 256
_FIRST_TO_RESERVE_SHARED = 80  # from here on each block takes 1 KiB more, in steps of 128 bytes and not 256
_FIRST_TO_LIST_THE_RESERVE = 90  # from here on a cubin counts that KiB as the kernel's


class Multiprocessor(NamedTuple):
    """What one multiprocessor of a GPU holds."""

    warps: int
    blocks: int
    shared_kib: int
    registers: int = 64 * _KIB
    registers_per_block: int = 64 * _KIB
    partitions: int = 4


MULTIPROCESSORS = {
    35: Multiprocessor(64, 16, 48),
    37: Multiprocessor(64, 16, 112, registers=128 * _KIB),
    50: Multiprocessor(64, 32, 64),
    52: Multiprocessor(64, 32, 96),
    53: Multiprocessor(64, 32, 64, registers_per_block=32 * _KIB),
    60: Multiprocessor(64, 32, 64, partitions=2),
    61: Multiprocessor(64, 32, 96),
    62: Multiprocessor(64, 32, 64, registers_per_block=32 * _KIB),
    70: Multiprocessor(64, 32, 96),
    72: Multiprocessor(64, 32, 96),
    75: Multiprocessor(32, 16, 64),
    80: Multiprocessor(64, 32, 164),
    86: Multiprocessor(48, 16, 100),
    87: Multiprocessor(48, 16, 164),
    89: Multiprocessor(48, 24, 100),
    90: Multiprocessor(64, 32, 228),
    100: Multiprocessor(64, 32, 228),
    103: Multiprocessor(64, 32, 228),
    107: Multiprocessor(32, 16, 228),
    110: Multiprocessor(48, 24, 228),
    120: Multiprocessor(48, 24, 100),
    121: Multiprocessor(48, 24, 100),
}


class Demand(NamedTuple):
    """What a kernel takes."""

    registers: int  # for each thread
    shared: int  # bytes for each block, as its source declares them


def demand_of(kernel: Kernel, target: Target) -> Demand | None:
    """Return what a kernel's machine code takes. For PTX only the driver knows."""
    if kernel.registers is None or kernel.shared is None:
        return None
    lists_the_reserve = not target.amd_name and target.number >= _FIRST_TO_LIST_THE_RESERVE and kernel.shared >= _KIB
    return Demand(kernel.registers, kernel.shared - _KIB * lists_the_reserve)


def resident_warps(demand: Demand, capability: int, threads: int) -> int:
    """Return how many warps a multiprocessor holds at once, in blocks of this size. With 0, the launch fails."""
    unit = MULTIPROCESSORS[capability]
    warps = _rounded_up(threads, WARP) // WARP
    if threads > MOST_THREADS or demand.shared > _MOST_STATIC_SHARED:
        return 0
    limits = [unit.blocks, unit.warps // warps]
    if demand.registers:
        limits.append(_blocks_by_registers(demand.registers, unit, warps))
        if not _blocks_by_registers(demand.registers, unit._replace(partitions=4), warps):
            return 0  # a P100 refuses what the other Pascal chips cannot launch
    is_reserving = capability >= _FIRST_TO_RESERVE_SHARED
    if shared := _rounded_up(demand.shared + _KIB * is_reserving, 128 if is_reserving else 256):
        limits.append(unit.shared_kib * _KIB // shared)
    return min(limits) * warps


@cache
def largest_block(demand: Demand, capability: int) -> int:
    """Return the most threads in a block that can launch, launch bounds aside."""
    sizes = range(MOST_THREADS, 0, -WARP)
    return next((threads for threads in sizes if resident_warps(demand, capability, threads)), 0)


def _blocks_by_registers(registers: int, unit: Multiprocessor, warps: int) -> int:
    per_warp = _rounded_up(registers * WARP, _REGISTERS_PER_ALLOCATION)
    if per_warp * _rounded_up(warps, unit.partitions) > unit.registers_per_block:
        return 0
    return unit.registers // unit.partitions // per_warp * unit.partitions // warps


def _rounded_up(number: int, step: int) -> int:
    return -(-number // step) * step
