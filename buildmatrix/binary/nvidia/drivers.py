"""The oldest NVIDIA driver on which a GPU can run a file's kernels."""

from typing import NamedTuple

from buildmatrix.binary.coverage import cover_of
from buildmatrix.binary.facts import Binary, newest, version_key
from buildmatrix.matrix.gpus import capability_of

# The driver that each CUDA release came with.
_DRIVERS = {"10.0": 410, "10.1": 418, "10.2": 440, "11.0": 450, "11.1": 455, "11.2": 460, "11.3": 465, "11.4": 470,
            "11.5": 495, "11.6": 510, "11.7": 515, "11.8": 520, "12.0": 525, "12.1": 530, "12.2": 535, "12.3": 545,
            "12.4": 550, "12.5": 555, "12.6": 560, "12.8": 570, "12.9": 575, "13.0": 580, "13.1": 590}  # fmt: skip
_FIRST_CUDA_OF_GPU = {86: "11.1", 89: "11.8", 90: "11.8", 100: "12.8", 103: "12.9", 120: "12.8", 121: "12.9"}
FIRST_CUDA_WITH_ZSTD = "12.4"


class DriverNeed(NamedTuple):
    """The CUDA release that a driver must be for, and what asks for it."""

    cuda: str
    cause: str  # "gpu", "toolkit", "compression" or "ptx"

    def __str__(self) -> str:
        number = _DRIVERS.get(self.cuda)
        return f"driver {number} (CUDA {self.cuda})" if number else f"a driver for CUDA {self.cuda}"

    @property
    def rank(self) -> tuple[int, ...]:
        """Return a key by which a newer driver sorts later."""
        return version_key(self.cuda)


def driver_for(file: Binary, gpu: str) -> DriverNeed | None:
    """Return what a GPU needs to run one file's kernels. None: it runs none, or the file does not show its toolkit."""
    cover = cover_of(file, gpu)
    is_zstd = any(file.targets[target].is_zstd for target in cover.used_targets if target in file.targets)
    return driver_needed(file, gpu, is_zstd, bool(cover.jit)) if cover.level != "none" else None


def driver_needed(file: Binary, gpu: str, is_zstd: bool, compiles_ptx: bool) -> DriverNeed | None:
    """Return what a GPU needs for code from a file's toolkit, given how that code reaches it."""
    linked = [name.rpartition(".so.")[2] for name in file.needs.libraries if name.startswith("libcudart.so.")]
    toolkit = newest([file.needs.toolkit, file.needs.cuda, *(name for name in linked if name.isdigit())])
    if toolkit is None:
        return None
    needs = [
        (_FIRST_CUDA_OF_GPU.get(capability_of(gpu)), "gpu"),
        (f"{toolkit.partition('.')[0]}.0", "toolkit"),  # machine code runs on any driver of its major version
        (FIRST_CUDA_WITH_ZSTD if is_zstd else None, "compression"),
        ((file.needs.cuda or toolkit) if compiles_ptx else None, "ptx"),
    ]
    return max((DriverNeed(cuda, cause) for cuda, cause in needs if cuda), key=lambda need: need.rank)
