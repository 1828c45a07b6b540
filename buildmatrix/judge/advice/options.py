"""Ranks the ways to ship a build by what each gives up."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from buildmatrix.binary.coverage import cover_of, gpus_to_watch
from buildmatrix.binary.facts import Binary, combined, newest, version_key
from buildmatrix.binary.nvidia.drivers import DriverNeed, driver_for, driver_needed
from buildmatrix.binary.repacking import PACKINGS, Packing, Repacked
from buildmatrix.judge.advice.lists import ArchList, Lists
from buildmatrix.judge.advice.sizing import Sizing
from buildmatrix.matrix.archs import Targets

FIRST_CUDA_WITH_COMPRESS_MODE = (12, 8)
_MOST_OPTIONS = 4
_MOST_WEIGHED_EXACTLY = 12
_ERROR_OF_AN_ESTIMATE = 0.15  # at most, in a wheel of small images
_WORTH_ANOTHER_OPTION = 0.03  # smaller than the one before by this share
_DEBUG_SHARE_WORTH_STRIPPING = 0.1  # even where the file fits as it is


@dataclass(frozen=True)
class WayToShip:
    """One way to ship."""

    archs: ArchList
    packing: Packing
    size: int
    driver: DriverNeed | None  # the highest that a listed GPU needs
    needs_newer_driver: bool
    drops_forward_ptx: bool
    fits: bool = True
    coverage: dict[str, str] = field(default_factory=dict)
    left_without_ptx: list[str] = field(default_factory=list)  # unlisted GPUs that run some kernels only from it


@dataclass(frozen=True)
class Advice:
    """The options for a build, the advised one first."""

    binary: Binary
    gpus: list[str]
    max_size: int | None
    options: list[WayToShip]
    current: Targets
    unserved: list[str]  # GPUs that the build has no real code for, so that no list can be vouched for
    sampled_share: float
    knows_packings: bool
    has_several_lists: bool
    spare_copies: list[str]  # the members of a wheel that every option leaves out

    @property
    def fits(self) -> bool:
        """Return whether there is an option within the limit."""
        return bool(self.options) and self.options[0].fits


def served_gpus(binary: Binary) -> list[str]:
    """Return the GPUs to keep where none are listed: all that can run every kernel today."""
    return [gpu for gpu in gpus_to_watch([binary]) if cover_of(binary, gpu).level in ("native", "jit")]


def toolkit_of(binary: Binary) -> tuple[int, ...]:
    """Return the version of the CUDA toolkit that made a binary, or () if it does not say."""
    version = newest([binary.needs.toolkit, binary.needs.cuda])
    return version_key(version) if version else ()


def advise(artifacts: list[Binary], gpus: list[str], max_size: int | None, repacked: Repacked | None = None) -> Advice:
    """Return a few options for shipping these artifacts to these GPUs."""
    binary = combined(artifacts)
    sizing, lists = Sizing(artifacts, repacked), Lists(binary, gpus)
    covers = {gpu: cover_of(binary, gpu) for gpu in gpus if binary.kernels_by_targets}
    unserved = [gpu for gpu, cover in covers.items() if cover.level == "none" or cover.hollow]
    options = []
    if not unserved:
        strips_anyway = sizing.debug_share >= _DEBUG_SHARE_WORTH_STRIPPING
        ranked = sorted(_every_option(binary, gpus, lists, sizing), key=lambda option: _cost(option, strips_anyway))
        options = [
            replace(
                option,
                fits=max_size is None or option.size <= max_size,
                coverage=lists.cover_with(option.archs.targets),
                left_without_ptx=lists.needing_dropped_ptx(option.archs.targets),
            )
            for option in _a_few(ranked, sizing, max_size)
        ]
    known = sizing.sampled_share, sizing.knows_packings, lists.differ_by_file, list(sizing.spare_copies)
    return Advice(binary, gpus, max_size, options, lists.current, unserved, *known)


def _every_option(binary: Binary, gpus: list[str], lists: Lists, sizing: Sizing) -> Iterator[WayToShip]:
    toolkit = toolkit_of(binary)
    # Zstandard packs best. LZ4 is for a build that must still run on a driver from before it, or can't ask for it.
    modes = {None, "speed" if toolkit < (13,) else None, "size" if toolkit >= FIRST_CUDA_WITH_COMPRESS_MODE else None}
    packings = [packing for packing in PACKINGS if packing.compress in modes] if sizing.knows_packings else [Packing()]
    today = {gpu: driver_for(binary, gpu) for gpu in gpus}
    compiles_today = [gpu for gpu in gpus if cover_of(binary, gpu).jit]
    has_forward_ptx = ArchList(lists.current, []).has_forward_ptx
    was_zstd = any(code.is_zstd for name, code in binary.targets.items() if name.startswith("sm_"))
    for archs in lists.harmless():
        for packing in packings:
            is_zstd = packing.compress == "size" or (packing.compress is None and was_zstd)
            needs = {g: driver_needed(binary, g, is_zstd, g in (*archs.compiling, *compiles_today)) for g in gpus}
            yield WayToShip(
                archs,
                packing,
                sizing.estimate(archs.sources, packing),
                driver=max(filter(None, needs.values()), key=lambda need: need.rank, default=None),
                needs_newer_driver=any(new and (old := today[g]) and new.rank > old.rank for g, new in needs.items()),
                drops_forward_ptx=has_forward_ptx and not archs.has_forward_ptx,
            )


def _cost(option: WayToShip, strips_anyway: bool) -> tuple[int, ...]:
    """Return a key by which the option that gives up least sorts first. The dearest sacrifice leads."""
    archs = option.archs
    return (
        len(archs.compiling),
        len(archs.lost_paths),
        len(archs.sharing),
        option.needs_newer_driver,
        option.packing.compress is not None,
        option.drops_forward_ptx,
        option.packing.strip != strips_anyway,
        len(archs.targets),
        -max((target.number for target in archs.targets if target.is_ptx), default=0),
        option.size,
    )


def _a_few(ranked: list[WayToShip], sizing: Sizing, max_size: int | None) -> list[WayToShip]:
    """Return the cheapest option that fits, or else the smallest, and then some of other sizes."""

    def weighed(option: WayToShip) -> WayToShip:
        return replace(option, size=sizing.best(option.archs.sources, option.packing))

    steps: list[WayToShip] = []  # each gives up more than the one before, and is smaller
    for option in ranked:
        if not steps or option.size < steps[-1].size:
            steps.append(option)
    limit = float("inf") if max_size is None else max_size
    near = [option for option in steps if option.size <= limit * (1 + _ERROR_OF_AN_ESTIMATE)]
    sure = [option for option in near if option.size <= limit * (1 - _ERROR_OF_AN_ESTIMATE)]
    tried = map(weighed, [*near[:_MOST_WEIGHED_EXACTLY], *sure[:1], *steps[-1:]])
    first = next((option for option in tried if option.size <= limit), None)
    chosen = [first or weighed(steps[-1])]
    at = next(i for i, step in enumerate(steps) if (step.archs, step.packing) == (chosen[0].archs, chosen[0].packing))
    # What more could be saved, and then what could be kept under a higher limit.
    for option in [*steps[at + 1 :], *reversed(steps[:at])]:
        is_apart = all(abs(option.size / other.size - 1) >= _WORTH_ANOTHER_OPTION for other in chosen)
        if is_apart and len(chosen) < _MOST_OPTIONS:
            chosen.append(weighed(option))
    return chosen
