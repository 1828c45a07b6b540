"""Base images and rendered contexts as users have them."""

import io

import docker
import pytest
from projects import SUITE, buildmatrix

pytestmark = pytest.mark.docker


def test_an_image_whose_user_is_nobody_works(project):
    client = docker.from_env()
    dockerfile = io.BytesIO(b"FROM debian:bookworm-slim\nUSER nobody\n")
    client.images.build(fileobj=dockerfile, tag="buildmatrix-tests/nobody", network_mode="none", rm=True)
    result = project.host('[environment]\nimage = "buildmatrix-tests/nobody"', suite=SUITE)("run", backend="docker")
    assert result.code == 0, result.err
    assert result.variants["default"]["tests"]["test_work.py::test_spin"]["processes"] == 5


def test_docker_build_fails_on_a_context_whose_source_does_not_compile(project, tmp_path):
    project.host().write({"work.cpp": "int x = undeclared;"})
    assert buildmatrix("render", "--context", tmp_path / "context", cwd=project.path).code == 0
    with pytest.raises(docker.errors.BuildError) as raised:
        docker.from_env().images.build(path=str(tmp_path / "context"), network_mode="host", rm=True, forcerm=True)
    assert "undeclared" in "".join(event.get("stream", "") for event in raised.value.build_log)


def test_two_base_images_are_compared_in_one_run(project):
    dockerfile = io.BytesIO(b"FROM debian:bookworm-slim\nRUN echo 'char table[100000] = {1};' > /release.h\n")
    docker.from_env().images.build(fileobj=dockerfile, tag="buildmatrix-tests/newer", network_mode="none", rm=True)
    project.host('[matrix.images]\nold = "debian:bookworm-slim"\nnew = "buildmatrix-tests/newer"')
    project.write({"work.cpp": '#if __has_include("/release.h")\n#include "/release.h"\n#endif\n'})
    result = project("run", backend="auto")
    assert (result.code, result.delta("size")["verdict"]) == (0, "worse")
    assert "with image new" in result.findings
