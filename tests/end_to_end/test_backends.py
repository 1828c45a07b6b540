"""The contract that both backends keep."""

import base64
import io
import json
import os
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import docker
import pytest
from projects import CUDA_COMMAND, KERNEL, LOAD, SUITE, buildmatrix


def test_failures_are_rows_and_an_unchanged_rerun_builds_nothing(project, backend):
    command = CUDA_COMMAND.replace("$CUDAFLAGS", "${OWN:-$CUDAFLAGS}")
    project.write({"kernel.cu": KERNEL + "#ifdef BREAK\nint x = undeclared;\n#endif\n"}).recipe(
        command,
        """
        [matrix]
        strategy = "one-at-a-time"
        archs = { one = "9.0", wide = "8.0;9.0+PTX", old = "7.0" }
        [matrix.flags]
        plain = {}
        broken = { nvcc = ["-DBREAK"] }
        deaf = { env = { OWN = "-ccbin g++ -gencode arch=compute_80,code=sm_80" } }
        """,
    )
    result = project("run", backend=backend)
    variants = result.variants
    assert result.code == 3
    assert {name: variant["status"] for name, variant in variants.items()} == {
        "one-plain": "ok",
        "wide-plain": "ok",
        "old-plain": "unsupported",
        "one-broken": "failed",
        "one-deaf": "mismatch",
    }
    assert "kernel.cu does not compile, at line 3" in variants["one-broken"]["reason"]
    assert "undeclared" in variants["one-broken"]["first_error"]
    assert "undeclared" in (project.out / variants["one-broken"]["log"]).read_text()
    assert (
        "sm_90 but found sm_80: the project passes -gencode=arch=compute_80,code=sm_80"
        in variants["one-deaf"]["reason"]
    )
    assert result.delta("size", variant="wide")["verdict"] == "worse"
    assert result.delta("device_code", "sm_90", "wide")["verdict"] == "same"
    assert set(variants["wide-plain"]["arch_seconds"]) == {"host", "sm_80", "sm_90"}
    assert variants["wide-plain"]["build_memory"] > 20 << 20
    assert buildmatrix("report", project.out, "--format", "json").json == result.json

    again = project("run", "--only", "plain", backend=backend)
    assert again.code == 0
    assert "Building" not in again.err
    assert "Installing" not in again.err
    assert "2 of 2 builds unchanged and reused" in (project.out / "report.md").read_text()


def test_a_crash_a_hang_or_no_memory_is_one_cells_value(project, backend):
    suite = """
import signal, time
def test_crash(benchmark): benchmark(ctypes.string_at, 0)
def test_hang(benchmark): benchmark(time.sleep, 470)
def test_killed(benchmark): benchmark(os.kill, os.getpid(), signal.SIGKILL)
def test_too_big(benchmark): benchmark(bytearray, 1 << 60)
@pytest.mark.skip(reason="needs CUDA")
def test_gpu(benchmark): pass
def test_jit_cache_is_empty(): assert not os.path.exists(os.environ["CUDA_CACHE_PATH"])
@pytest.mark.benchmark(group="g")
def test_pedantic(benchmark): assert benchmark.pedantic(list.pop, setup=lambda: (([7],), {}), rounds=3) == 7
def test_memory(benchmark): benchmark(lambda: b"x" * (40 << 20))
"""
    project.host(suite=LOAD + suite)
    with (project.path / "buildmatrix.toml").open("a") as recipe:
        recipe.write('timeout = "4 s"\n')
    result = project("run", backend=backend, CUDA_VISIBLE_DEVICES="")
    tests = {name.partition("::test_")[2]: test for name, test in result.variants["default"]["tests"].items()}
    assert {name: test["status"] for name, test in tests.items()} == {
        "crash": "crashed", "hang": "timeout", "killed": "oom", "too_big": "oom", "gpu": "skipped",
        "jit_cache_is_empty": "ok", "pedantic": "ok", "memory": "ok",
    }  # fmt: skip
    assert tests["memory"]["cpu_memory"] == pytest.approx(40 << 20, rel=0.1)
    assert tests["memory"]["processes"] == 5
    report = (project.out / "report.md").read_text()
    assert "not measured: no GPU" in report
    assert "test_hang" in report.partition("The slowest tests")[2].splitlines()[4]


def test_a_slowdown_comes_with_its_flag_and_its_function(project, backend):
    flags = (
        '[matrix.flags]\nplain = {}\nslow = { cxx = ["-DROUNDS=6"] }\nwrong = { cxx = ["-DANSWER=0", "-DROUNDS=0"] }'
    )
    result = project.host(flags, suite=SUITE)("run", backend=backend)
    slow = result.delta("runtime", variant="slow")
    assert slow["verdict"] == "worse"
    assert 1 < slow["low"] <= slow["ratio"] <= slow["high"]
    assert (slow["axes"], slow["functions"][0]["name"]) == (["flags"], "spin")
    assert "gained -DROUNDS=6" in result.findings
    assert (result.code, result.variants["wrong"]["status"]) == (3, "incorrect")
    assert result.delta("runtime", variant="wrong")["ratio"] is None


@pytest.mark.docker
def test_an_image_holds_its_build_adds_little_and_is_reproducible(project, tmp_path):
    template = '{% extends "Dockerfile.template" %}\n'
    template += "{% block toolchain %}RUN echo {{ variant.compiler }} > /mine\n{% endblock %}"
    command = "cat /mine && ls /sys/class/net > networks && $CXX -shared work.cpp -o libwork.so"
    project.write({"own.template": template}).host('[environment]\ntemplate = "own.template"', command=command)
    result, client = project("run", backend="docker"), docker.from_env()
    image = result.variants["default"]["image"]
    check = ["python", "-c", LOAD + "print(library.spin(), open('/mine').read())"]
    assert client.containers.run(image, check, network_mode="none", remove=True).split() == [b"42", b"gcc@12"]
    assert b"eth" not in client.containers.run(image, ["cat", "src/networks"], network_mode="none", remove=True)
    history = client.api.history(image)
    assert (
        0 < sum(layer["Size"] for layer in history[: next(n for n, h in enumerate(history) if n and h["Tags"])]) < 50e6
    )

    rendered = buildmatrix("render", "--context", tmp_path / "context", cwd=project.path).out
    assert rendered == (project.out / "variants/default/Dockerfile").read_text()
    rebuilt, _ = client.images.build(path=str(tmp_path / "context"), network_mode="host", rm=True, forcerm=True)
    try:
        assert client.containers.run(rebuilt.id, ["cat", "/mine"], network_mode="none", remove=True) == b"gcc@12\n"
    finally:
        client.images.remove(rebuilt.id)


@pytest.fixture
def private_index():
    """Serves one package, to those who know the password."""
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("private_part.py", "")
        archive.writestr("private_part-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: private-part\nVersion: 1\n")
        archive.writestr(
            "private_part-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("private_part-1.dist-info/RECORD", "")
    pages = {
        "/private-part/": b'<a href="/private_part-1-py3-none-any.whl">x</a>',
        "/private_part-1-py3-none-any.whl": wheel.getvalue(),
    }

    class Index(BaseHTTPRequestHandler):
        def do_GET(self):
            is_allowed = self.headers["Authorization"] == "Basic " + base64.b64encode(b"user:hunter2secret").decode()
            self.send_response(401 if not is_allowed else 200 if self.path in pages else 404)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(pages.get(self.path, b"") if is_allowed else b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://user:hunter2secret@127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_indexs_password_reaches_no_layer_log_or_record(project, backend, private_index, cache):
    command = "python -c 'import private_part' && env && $CXX -shared work.cpp -o libwork.so"
    project.host(f'[environment]\npip = ["private-part"]\nextra_index_url = "{private_index}"', command=command)
    result = project("run", backend=backend, SOME_TOKEN="hunter2secret")
    assert result.code == 0
    stored = [path for folder in (project.out, cache.root / "locks") for path in folder.rglob("*") if path.is_file()]
    assert b"hunter2secret" not in b"".join(path.read_bytes() for path in stored) + (result.out + result.err).encode()
    if backend == "docker":
        client, image = docker.from_env(timeout=600), result.variants["default"]["image"]
        assert "hunter2secret" not in json.dumps([client.api.history(image), client.api.inspect_image(image)])
        search = [
            "sh",
            "-c",
            "grep -rls hunter2secret /opt/buildmatrix/locks /opt/buildmatrix/v* /root /tmp /etc; true",
        ]
        assert client.containers.run(image, search, network_mode="none", remove=True) == b""


def test_system_tools_install_nothing_and_pass_over_a_compiler_cache(project, nvcc, install, tmp_path):
    tools, masquerade, ccache = tmp_path / "bin", tmp_path / "masquerade", install("ccache") / "ccache"
    for folder in (tools, masquerade):
        folder.mkdir()
    for name, real in {
        "g++": nvcc.host,
        "gcc": nvcc.host.with_name("x86_64-conda-linux-gnu-gcc"),
        "nvcc": nvcc.bin / "nvcc",
    }.items():
        (tools / name).write_text(f'#!/bin/sh\nexec {real} "$@"\n')
        (tools / name).chmod(0o755)
        (masquerade / name).symlink_to(ccache)
    project.write({"kernel.cu": KERNEL}).host(
        '[environment]\ntools = "system"\n[matrix]\narchs = "8.0"\ncompiler = ["gcc", "gcc@5"]',
        command=f"ccache $CXX -c work.cpp && {ccache} $CXX -c work.cpp && {CUDA_COMMAND}",
    )
    path = os.pathsep.join([str(masquerade), str(tools), str(ccache.parent), os.environ["PATH"]])
    result = project(
        "run", backend="auto", PATH=path, HOME=str(tmp_path / "home"), BUILDMATRIX_CACHE=str(tmp_path / "cache")
    )
    assert result.variants["gcc-8.0"]["status"] == "ok"
    assert "no gcc 5 on PATH" in result.variants["gcc@5-8.0"]["reason"]
    assert not list(tmp_path.glob("cache/*/tools/*"))
    stats = subprocess.check_output([ccache, "--print-stats"], env={"HOME": str(tmp_path / "home")}, text=True)
    assert "\ncache_miss\t0" in stats


def test_what_is_required_and_missing_exits_4(project):
    project.host(suite=SUITE)
    assert project("run", backend="docker", DOCKER_HOST=f"unix://{project.path}/none.sock").code == 4
    with (project.path / "buildmatrix.toml").open("a") as recipe:
        recipe.write("require_gpu = true\n")
    result = project("run", CUDA_VISIBLE_DEVICES="")
    assert (result.code, "Building" in result.err) == (4, False)
    assert buildmatrix("check-gpu", CUDA_VISIBLE_DEVICES="").code == 4
    checks = {
        check["name"]: check
        for check in buildmatrix("doctor", "--format", "json", CUDA_VISIBLE_DEVICES="").json["checks"]
    }
    assert not checks["GPU benchmarks"]["available"]
    assert "nvidia-smi" in checks["GPU benchmarks"]["fix"]
