import os

import pytest

from buildmatrix.errors import UnavailableError
from buildmatrix.execute.backends.docker.engine import ImageBuildError, find_engine


def build_a_failing_step(engine, context):
    context.mkdir()
    (context / "Dockerfile").write_text("FROM scratch\nCOPY absent /\n")
    engine.build(context, "buildmatrix/never", "none")


@pytest.mark.docker
def test_a_step_that_fails_while_the_engine_stops_is_the_engines_failure(tmp_path_factory, monkeypatch):
    host = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    if not host.startswith("unix://"):
        pytest.skip("the engine has no socket file")
    folder = tmp_path_factory.mktemp("engine")
    (folder / "socket").symlink_to(host.removeprefix("unix://"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/socket")
    engine = find_engine()
    with pytest.raises(ImageBuildError):
        build_a_failing_step(engine, folder / "running")

    # A stopping engine takes no new connection, and goes on answering the open ones.
    send = engine.api.build

    def send_then_stop(**options):
        events = list(send(**options))
        (folder / "socket").unlink()
        return events

    monkeypatch.setattr(engine.api, "build", send_then_stop)
    with pytest.raises(UnavailableError, match="resumes"):
        build_a_failing_step(engine, folder / "stopping")
