"""Builds each variant as an image, and runs its suite in a container of that image."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from buildmatrix.execute.backends.backend import Backend, Hear
from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.backends.docker.dockerfile import HOME, Stage, render_dockerfile, stages_of, worker_command
from buildmatrix.execute.backends.docker.engine import Engine, ImageBuildError, engine_errors
from buildmatrix.execute.backends.docker.image_context import ImageContext
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.compile_store import StoreUse
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.progress import say, step
from buildmatrix.execute.scratch import clear_abandoned
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.execute.toolchains.job_locks import lock_files
from buildmatrix.worker import gpu
from buildmatrix.worker.building.watching import Watch
from buildmatrix.worker.environment import gpu_settings
from buildmatrix.worker.protocol import AskCuda, CudaAnswer
from buildmatrix.worker.spec import Home

CACHE_LABEL = "buildmatrix.cache"
_MEETING_PLACE = "/run/buildmatrix"
# The first process of a namespace inherits its orphans. It ends with its input, as every container of ours does.
_WAIT = "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); sys.stdin.read()"


class DockerBackend(Backend):
    """Builds the stages of a variant's Dockerfile one at a time, and tags each by what went into it."""

    name = "docker"

    def __init__(self, cache: Cache, engine: Engine, scratch: Path) -> None:
        self._cache, self._engine, self._scratch = cache, engine, scratch
        self._shared_container: str | None = None
        with engine_errors():
            engine.remove_orphans()
            is_only_run = clear_abandoned(cache) == 1
            if is_only_run:
                remove_interrupted_builds(engine, cache)

    def _stages(self, job: Job) -> list[Stage]:
        return stages_of(render_dockerfile(job.variant, job.spec, job.environment), job.environment.template)

    def prepare(self, job: Job) -> str:
        with engine_errors():
            return key_of(self._standalone(self._stages(job)[-1], self._toolchain_images(job)))

    def _toolchain_images(self, job: Job) -> dict[str, str]:
        """Return the image id of each stage but the last, building those that no variant has needed yet."""
        context, images = ImageContext(self._cache, job), dict[str, str]()
        for stage in self._stages(job)[:-1]:
            text = self._standalone(stage, images)
            if not stage.instructions.strip():
                images[stage.name] = text.split()[1]
                continue
            folders = [folder for folder in context.folders if stage.copies(folder)]
            tag = f"buildmatrix/tools:{key_of(text, [context.identity(folder) for folder in folders])}"
            title = ", ".join(context.title(f) for f in folders if f != "variant") or f"the {stage.name} stage"
            with self._cache.locks.exclusive(key_of(tag), f"another run to install {title}"):
                if not self._engine.image_id(tag):
                    network = job.environment.network or self._engine.default_network()
                    with step(f"Installing {title} in an image"):
                        self._build_stage(self._written(context, folders), text, tag, network)
                    say(f"Installed {title} in an image.")
            images[stage.name] = self._engine.require_image(tag)
        return images

    def _standalone(self, stage: Stage, images: dict[str, str]) -> str:
        """Return a stage as a Dockerfile of its own, with image ids in place of other stages' names."""
        parent = images.get(stage.parent) or self._engine.require_image(stage.parent)
        body = re.sub(r"--from=(\S+)", lambda name: f"--from={images.get(name[1], name[1])}", stage.instructions)
        return f"FROM {parent}{body}"

    def _written(self, context: ImageContext, folders: list[str]) -> Path:
        """Return a new folder that holds these folders of a context."""
        path = Path(tempfile.mkdtemp(dir=self._scratch))
        for folder in folders:
            context.write(folder, path)
        return path

    def _build_stage(
        self, path: Path, text: str, tag: str, network: str, hear: Hear | None = None, passed: str = ""
    ) -> None:
        first, _, rest = text.partition("\n")
        (path / "Dockerfile").write_text(f"{first}\nLABEL {CACHE_LABEL}={key_of(self._cache.root)}\n{rest}")
        # Noted first, so that `clean` knows of it whenever the run is stopped.
        (self._cache.folder("images") / key_of(tag)).write_text(tag)
        try:
            self._engine.build(path, tag, network, hear, passed)
        except ImageBuildError as error:
            lines = [line.strip() for line in str(error).splitlines() if line.strip() and "--->" not in line]
            cause = " ".join(line for line in lines if not line.startswith(("Step ", "Removing ")))[-500:]
            advice = "Check the base image, the build network and the CA bundle, or use --backend local."
            raise ToolchainError(f"The image cannot be built: {cause}. {advice}") from None

    def build(self, job: Job, home: Path, store: StoreUse | None = None, hear: Hear | None = None) -> None:
        with engine_errors():
            context, stage = ImageContext(self._cache, job), self._stages(job)[-1]
            text = self._standalone(stage, self._toolchain_images(job))
            path = self._written(context, list(filter(stage.copies, context.folders)))
            if store:
                Watch(Home(path / "variant")).folder.mkdir()
                store.bring(path / "variant")
            self._build_stage(
                path, text, self.image_of(home), "none", hear, json.dumps(job.spec.passed) if job.spec.passed else ""
            )
            home.mkdir(parents=True, exist_ok=True)
            self._engine.copy_out(self.image_of(home), f"{HOME}/out", home)
        if store:
            store.take_back(home)

    def image_of(self, home: Path) -> str:
        return f"buildmatrix/variant:{key_of(home)}"

    def holds(self, home: Path) -> bool:
        with engine_errors():
            return bool(self._engine.image_id(self.image_of(home)))

    def discard(self, home: Path) -> None:
        with engine_errors():
            self._engine.remove_image(self.image_of(home))

    @cached_property
    def _seen_here(self) -> CudaAnswer | None:
        """Return this process's GPUs, if the engine is on this machine and that has NVIDIA's driver."""
        return gpu.ask_cuda(AskCuda()) if self._engine.is_on_this_machine and shutil.which("nvidia-smi") else None

    @cached_property
    def _gpus(self) -> list[str] | None:
        """Return the GPUs to ask the engine for: some by name, [] for all, or None for none.

        The engine knows nothing of a job's cgroup, and numbers GPUs in its own way. So those here go by UUID.
        """
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible in ("", "-1"):
            return None
        if self._seen_here:
            return [found.uuid for found in self._seen_here.gpus] or None
        if "nvidia" not in self._engine.api.info().get("Runtimes", {}):
            return None
        return visible.split(",") if visible else []

    @property
    def _gpu_variables(self) -> dict[str, str]:
        """Return the variables that keep the GPUs in the order that was asked for, or say why there are none."""
        variables = gpu_settings()
        if self._gpus and all(map(str.isdigit, self._gpus)):  # in the container they count from 0, by their bus
            ranks = [str(sorted(self._gpus, key=int).index(number)) for number in self._gpus]
            variables |= {"CUDA_VISIBLE_DEVICES": ",".join(ranks), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        elif self._gpus:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(self._gpus)
        elif self._gpus is None and self._seen_here and self._seen_here.problem:
            variables[gpu.PROBLEM_OUTSIDE] = self._seen_here.problem
        return variables

    def connect(self, job: Job, home: Path) -> Channel:
        with engine_errors():
            command = worker_command(job.spec, "serve")
            variables = self._gpu_variables | job.spec.passed
            return self._engine.start(self.image_of(home), command, self._gpus, variables, self._shared_container)

    @contextmanager
    def meeting_place(self, job: Job, home: Path) -> Iterator[Path]:
        """Keep an idle container, whose volume and process ids the workers' containers share."""
        python, *_script = worker_command(job.spec)
        with engine_errors():
            idle = self._engine.start(self.image_of(home), [python, "-c", _WAIT], None, {}, volume=_MEETING_PLACE)
        with closing(idle):
            self._shared_container = idle.container
            try:
                yield Path(_MEETING_PLACE)
            finally:
                self._shared_container = None

    def ask_cuda(self, job: Job) -> CudaAnswer:
        with engine_errors():
            if self._gpus is None:
                return CudaAnswer([], self._gpu_variables.get(gpu.PROBLEM_OUTSIDE))
            parent = self._stages(job)[-1].parent
            image = self._toolchain_images(job).get(parent) or self._engine.require_image(parent)
            python, *_script = worker_command(job.spec)
            channel = self._engine.start(
                image, gpu.inquiry_command(python), self._gpus, self._gpu_variables | job.spec.variables
            )
            with closing(channel):
                return channel.call(gpu.inquiry_for(job.spec))

    def provenance(self, job: Job) -> dict[str, str]:
        return {"Dockerfile": render_dockerfile(job.variant, job.spec, job.environment), **lock_files(self._cache, job)}


def remove_interrupted_builds(engine: Engine, cache: Cache) -> None:
    """Remove the containers that the engine's builder left when it was restarted.

    This is safe only while no other run uses the cache.
    """
    ours = f"{CACHE_LABEL}={key_of(cache.root)}"
    for container in engine.api.containers(all=True, filters={"label": ours, "status": ["exited", "created", "dead"]}):
        # A user's own `docker run` of our image has the label too, and stays.
        command = container["Command"]
        is_step = re.search(rf"{HOME}/worker build\b|/install\.sh", command) and "enter" not in command
        if is_step or "#(nop)" in command or container["State"] == "dead":
            engine.remove_container(container["Id"])
