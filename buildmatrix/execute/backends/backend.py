"""The one seam. A backend prepares a toolchain, builds a variant, and starts a process beside the build."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.compile_store import StoreUse
from buildmatrix.execute.job import Job
from buildmatrix.worker.protocol import CudaAnswer

Hear = Callable[[str], None]  # is given one line at a time


class Backend(ABC):
    """A place to build and run variants. A build's `home` is its folder in the cache."""

    name: str
    is_hermetic = True  # False: a build can read more than `prepare` has a key for, and leaves notes of what it read

    @abstractmethod
    def prepare(self, job: Job) -> str:
        """Install the job's tools if need be, and return a key that tells them from any others."""

    @abstractmethod
    def build(self, job: Job, home: Path, store: StoreUse | None = None, hear: Hear | None = None) -> None:
        """Build the job afresh, and leave the worker's out/ folder in its home. `hear` gets the worker's output."""

    @abstractmethod
    def holds(self, home: Path) -> bool:
        """Tell whether the build that has this home can still be started."""

    @abstractmethod
    def discard(self, home: Path) -> None:
        """Free what the build holds outside its home, such as processes or an image."""

    @abstractmethod
    def connect(self, job: Job, home: Path) -> Channel:
        """Start the worker beside a finished build, and return the channel to it."""

    @abstractmethod
    def meeting_place(self, job: Job, home: Path) -> AbstractContextManager[Path]:
        """Provide a folder where the workers that are started meanwhile can reach each other, to share a parent."""

    @abstractmethod
    def ask_cuda(self, job: Job) -> CudaAnswer:
        """Ask whether CUDA starts among the job's tools, before any build. Without a GPU, none is installed."""

    @abstractmethod
    def provenance(self, job: Job) -> dict[str, str]:
        """Return files for the run folder, by name, that say what the build was made with."""

    def image_of(self, home: Path) -> str | None:
        """Return the name of the image that holds the build, if this backend makes images."""
        return None
