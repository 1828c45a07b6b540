"""The calls to a Docker engine, with its failures turned into ours."""

import contextlib
import errno
import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.types import DeviceRequest
from requests import RequestException
from urllib3.exceptions import HTTPError

from buildmatrix.errors import UnavailableError
from buildmatrix.execute import archives
from buildmatrix.execute.backends.backend import Hear
from buildmatrix.execute.backends.docker.channel import ContainerChannel
from buildmatrix.execute.identity import machine_identity
from buildmatrix.execute.progress import say, step
from buildmatrix.worker.secrets import PASSED_TO_AN_IMAGE, masked

OWNER_LABEL = "buildmatrix.owner"
_ENGINE_ERRORS = (DockerException, RequestException, HTTPError)
# Docker keeps these build arguments out of an image's history.
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_STOPPED = "The Docker engine stopped during a build. The same command resumes."


class ImageBuildError(Exception):
    """A step of a Dockerfile failed. The message is the build's output."""


@contextlib.contextmanager
def engine_errors() -> Iterator[None]:
    """Turn a failure to reach the engine into an error that says how to resume."""
    try:
        yield
    except _ENGINE_ERRORS as error:
        raise UnavailableError(
            f"The Docker engine failed: {masked(str(error))[:300]}. When it is back, the same command resumes."
        ) from None


def find_engine() -> "Engine | None":
    """Return the engine that DOCKER_HOST or the default socket leads to, or None if none answers."""
    try:
        client = docker.from_env(timeout=5)
        client.ping()
    except (*_ENGINE_ERRORS, ImportError, OSError, ValueError):
        return None
    client.api.timeout = 3600  # committing torch's layer is silent for minutes
    return Engine(client)


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


class Engine:
    """A connection to a Docker engine."""

    def __init__(self, client: docker.DockerClient) -> None:
        self.api: Any = client.api

    @property
    def is_on_this_machine(self) -> bool:
        """Tell whether the engine is reached through a local socket."""
        return str(self.api.base_url) == "http+docker://localhost"

    def image_id(self, name: str) -> str | None:
        """Return an image's id, or None if the engine lacks it."""
        try:
            return str(self.api.inspect_image(name)["Id"])
        except NotFound:
            return None

    def require_image(self, name: str) -> str:
        """Return an image's id, and pull the image if need be."""
        if not self.image_id(name):
            with step(f"Pulling {name}"), contextlib.suppress(APIError):
                self.api.pull(name)
        if found := self.image_id(name):
            return found
        raise UnavailableError(
            f"The base image {name} is not in the engine and cannot be pulled. "
            "Load it, name another in BUILDMATRIX_IMAGE or environment.image, or use --backend local."
        )

    def default_network(self) -> str:
        """Return the network to install tools on: the bridge, or the host's if there is none."""
        return "default" if self.api.networks(names=["bridge"]) else "host"

    def build(self, context: Path, tag: str, network: str, hear: Hear | None = None, passed: str = "") -> None:
        """Build a context into an image, and delete the context. It is always cold: reuse is decided by tag."""
        archive = context.with_name(f"{context.name}.tar")
        # GNU format has no sub-second times, which would make some copied files newer than others.
        with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
            for path in context.iterdir():
                tar.add(path, path.name, filter=_owned_by_root)
        shutil.rmtree(context)
        proxies = {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ and network != "none"}
        proxies |= {PASSED_TO_AN_IMAGE: passed} if passed else {}
        output = []
        with archive.open("rb") as file:
            archive.unlink()
            options = {"rm": True, "forcerm": True, "nocache": True, "network_mode": network, "buildargs": proxies}
            for event in self.api.build(
                fileobj=file, custom_context=True, tag=tag, decode=True, timeout=None, **options
            ):
                output.append(event.get("stream", ""))
                if hear:
                    hear(output[-1])
                if "error" in event:
                    text = re.sub(r"\x1b\[[\d;]*m", "", "".join(output)) + event["error"]
                    if os.strerror(errno.ENOSPC).lower() in text.lower():
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "the Docker engine's storage")
                    # A stopping engine fails its step and still answers on open connections, so ask on a new one.
                    if not find_engine():
                        raise UnavailableError(_STOPPED)
                    raise ImageBuildError(masked(text))
        if not self.image_id(tag):
            raise UnavailableError(_STOPPED)

    def _create(
        self,
        image: str,
        command: list[str],
        gpus: list[str] | None = None,
        variables: dict[str, str] | None = None,
        beside: str | None = None,
        volume: str | None = None,
    ) -> str:
        request = DeviceRequest(device_ids=gpus or [], count=0 if gpus else -1, capabilities=[["gpu"]])
        host = self.api.create_host_config(
            network_mode="none",
            auto_remove=True,
            shm_size="2g",
            log_config={"type": "none"},
            device_requests=None if gpus is None else [request],
            pid_mode=beside and f"container:{beside}",
            volumes_from=beside and [beside],
        )
        # With stdin open and not detached, the engine ends the input when our connection goes, however it goes.
        labels = {OWNER_LABEL: f"{machine_identity()}:{os.getpid()}"}
        created = self.api.create_container(
            image,
            command[1:],
            entrypoint=command[:1],
            stdin_open=True,
            labels=labels,
            host_config=host,
            environment=variables,
            volumes=volume and [volume],
        )
        return str(created["Id"])

    def remove_container(self, container: str) -> None:
        """Stop and remove a container, if the engine can still be reached."""
        with contextlib.suppress(*_ENGINE_ERRORS):
            self.api.remove_container(container, force=True, v=True)

    def remove_image(self, name: str) -> bool:
        """Remove an image, and tell whether that worked."""
        try:
            self.api.remove_image(name)
        except APIError:
            return False  # gone already, or a container of the user's needs it
        return True

    def copy_out(self, image: str, folder: str, destination: Path) -> None:
        """Copy a folder out of an image, into `destination`."""
        container, archive = self._create(image, ["true"]), destination / "out.tar"
        try:
            with archive.open("wb") as file:
                file.writelines(self.api.get_archive(container, folder)[0])
        finally:
            self.remove_container(container)
        archives.unpack(archive, destination, symlinks=False)
        archive.unlink()

    def start(
        self,
        image: str,
        command: list[str],
        gpus: list[str] | None,
        variables: dict[str, str],
        beside: str | None = None,
        volume: str | None = None,
    ) -> ContainerChannel:
        """Run a command in a new container, and return the channel to it.

        It gets these GPUs, or all for an empty list. It shares the process ids and the `volume` of the container
        that it is `beside`. What the engine refuses of these is done without.
        """
        container = self._create(image, command, gpus, variables, beside, volume)
        try:
            stream = self.api.attach_socket(container, params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            self.api.start(container)
        except APIError as error:
            self.remove_container(container)
            if beside:
                return self.start(image, command, gpus, variables)
            if gpus is None:
                raise
            say(f"The engine cannot pass in a GPU ({error.explanation}). Install the NVIDIA Container Toolkit.")
            return self.start(image, command, None, variables)
        return ContainerChannel(container, stream, self.remove_container)

    def remove_orphans(self) -> None:
        """Remove the containers of runs on this machine whose process is gone."""
        for container in self.api.containers(all=True, filters={"label": OWNER_LABEL}):
            machine, _, pid = container["Labels"][OWNER_LABEL].partition(":")
            if machine == machine_identity() and not Path("/proc", pid).exists():
                self.remove_container(container["Id"])
