"""The one table of the kinds of harm that a built file, or the commands that built it, can show."""

from enum import StrEnum, auto


class HazardKind(StrEnum):
    """The kinds, the gravest first, which is the order of a report."""

    STUB = auto()
    LOST_KERNEL = auto()
    MISSING_LIBRARY = auto()
    PLATFORM_TAG = auto()
    TORCH_VERSION = auto()
    CXX_RUNTIME = auto()
    DEVICE_DEBUG = auto()
    OPENMP = auto()
    FAST_MATH = auto()
    ASSERTS = auto()
    LAUNCH_LIMIT = auto()
    SPILL = auto()
    INSTRUCTIONS = auto()
    OCCUPANCY = auto()
    EXEC_STACK = auto()
    NATIVE_CPU = auto()
    FLUSH_TO_ZERO = auto()
    DRIVER = auto()
    LOST_EXPORTS = auto()
    DUPLICATE_FILES = auto()
    NEW_LIBRARY = auto()
    EXPORTED_SYMBOLS = auto()
    RPATH = auto()
    LINE_INFO = auto()


ALWAYS_FAILING = (
    HazardKind.STUB,
    HazardKind.MISSING_LIBRARY,
    HazardKind.PLATFORM_TAG,
    HazardKind.TORCH_VERSION,
    HazardKind.CXX_RUNTIME,
)
# These go by registers, stack or shared memory, which PTX does not show.
NEEDING_MACHINE_CODE = (HazardKind.LAUNCH_LIMIT, HazardKind.SPILL, HazardKind.OCCUPANCY)
# The records of earlier releases lack what these go by.
NEEDING_SYMBOLS = (
    HazardKind.TORCH_VERSION,
    HazardKind.CXX_RUNTIME,
    HazardKind.OPENMP,
    HazardKind.FAST_MATH,
    HazardKind.ASSERTS,
    HazardKind.LOST_EXPORTS,
    HazardKind.DUPLICATE_FILES,
)
