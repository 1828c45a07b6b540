import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import docker
import pytest
from projects import ROOT, SUITE, WORK, Project


def test_the_example_workflows_pass_actionlint(install, project):
    workflow = (ROOT / "docs/examples/gate-workflow.yml").read_text().replace("OWNER/buildmatrix@COMMIT", "./")
    project.write({".github/workflows/gate.yml": workflow, "action.yml": (ROOT / "action.yml").read_text()}).commit()
    project.write({".github/workflows/ci.yml": (ROOT / ".github/workflows/ci.yml").read_text()})
    matrix = (ROOT / "docs/examples/matrix-workflow.yml").read_text()
    project.write(
        {".github/workflows/matrix.yml": matrix, ".github/actionlint.yaml": "self-hosted-runner: {labels: [gpu]}"}
    )
    project.write({".github/workflows/nightly.yml": (ROOT / "docs/examples/nightly-workflow.yml").read_text()})
    for name in ("record", "cibuildwheel"):
        text = (ROOT / f"docs/examples/{name}-workflow.yml").read_text()
        project.write({f".github/workflows/{name}.yml": text.replace("uses: OWNER/buildmatrix@COMMIT", "uses: ./")})
    tools = install("actionlint", "shellcheck")
    subprocess.run([tools / "actionlint", "-shellcheck", tools / "shellcheck"], cwd=project.path, check=True)
    subprocess.run([tools / "shellcheck", *ROOT.glob("action/*.sh"), *(ROOT / ".ci").iterdir()], check=True)


def test_the_gate_step_writes_a_summary_and_treats_inputs_as_text(project, tmp_path):
    base = project.host().commit()
    project.write({"work.cpp": WORK + "char table[99999] = {1};"})
    files = {name: str(tmp_path / name) for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT", "OUT")}
    inputs = {"RECIPE": "buildmatrix.toml", "BACKEND": "local", "HEAD_SUITE": "false", "STRICT": "false"}
    env = os.environ | files | inputs | {"BUILDMATRIX": str(Path(sys.executable).with_name("buildmatrix"))}
    env |= {"PULL_REQUEST_BASE": base, "ACCEPT": "$(touch injected)\n--head-suite"}
    subprocess.run(["bash", ROOT / "action/gate.sh"], cwd=project.path, env=env, check=True)
    assert (tmp_path / "GITHUB_OUTPUT").read_text() == "exit-code=1\n"
    assert "Over budget" in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()
    assert "--head-suite." not in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()
    assert not (project.path / "injected").exists()


# Like setup-python's outside a hosted runner, this Python starts only if it is told where its library is.
LAUNCHER = '#include <unistd.h>\nvoid needed(); int main(int n, char** words) { needed(); execv("%s", words); }'
JOB = """
set -e
chown -R 1001 "$GITHUB_WORKSPACE"
cd "$GITHUB_WORKSPACE"
! git status
! "$PYTHON" --version
bash "$ACTION/plan.sh"
BUILDMATRIX="$ACTION/buildmatrix.sh" bash "$ACTION/gate.sh"
"""


@pytest.mark.docker
def test_a_root_container_job_gates_another_users_checkout_and_keeps_its_gpu(project, tmp_path, gpu_machine):
    library = Project(tmp_path / "library")
    library.commit()
    project.host('[environment]\ntools = "system"', suite=SUITE)
    (project.path / "buildmatrix.toml").write_text(
        (project.path / "buildmatrix.toml").read_text() + "require_gpu = true"
    )
    project.commit()
    project.git("submodule", "--quiet", "add", library.path.as_uri(), "vendor")
    base = project.commit()
    head = project.write({"work.cpp": WORK + "char table[99999] = {1};"}).commit()

    tool = tmp_path / "buildmatrix-tool"
    shutil.copytree(sys.prefix, tool, ignore=lambda folder, names: set(names) - {"pyvenv.cfg"})
    for folder in ("bin", "lib"):
        (tool / folder).mkdir()
    (tool / "lib" / (version := Path(os.__file__).parent.name)).symlink_to(Path(sys.prefix, "lib", version))
    for text, options in (
        ("void needed() {}", ["-shared", "-o", "lib/libneeded.so"]),
        (LAUNCHER % os.path.realpath(sys.executable), ["-Llib", "-lneeded", "-o", "bin/python"]),
    ):
        subprocess.run(["gcc", "-xc", "-", *options], input=text, text=True, cwd=tool, check=True)

    machine = gpu_machine()
    env = {name: str(tmp_path / name) for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT", "OUT", "BUILDMATRIX_CACHE")}
    env |= {"RECIPE": "buildmatrix.toml", "BACKEND": "local", "HEAD_SUITE": "false", "STRICT": "false", "ACCEPT": ""}
    env |= {"NAME": "gate", "RUNNER_OS": "Linux", "RUNNER_ARCH": "X64", "GITHUB_RUN_ID": "9", "GITHUB_RUN_ATTEMPT": "1"}
    env |= {"GITHUB_EVENT_NAME": "push", "GITHUB_REF": "refs/heads/main", "DEFAULT_BRANCH": "main", "GITHUB_SHA": head}
    env |= {"GITHUB_WORKSPACE": str(project.path), "RUNNER_TEMP": str(tmp_path), "ACTION": str(ROOT / "action")}
    env |= {"PYTHON": str(tool / "bin/python"), "HOME": str(tmp_path), "BEFORE": base} | machine.env
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    # The image is bare, so the job borrows this machine's git, compiler and Python.
    borrowed = {"/usr", "/etc/alternatives", sys.prefix, sys.base_prefix, str(ROOT)}
    volumes = [f"{path}:{path}:ro" for path in borrowed] + [f"{tmp_path}:{tmp_path}"]
    options = {"environment": env, "volumes": volumes, "network_mode": "none", "remove": True, "stderr": True}
    log = docker.from_env(timeout=600).containers.run("debian:bookworm-slim", ["bash", "-c", JOB], **options).decode()

    output = (tmp_path / "GITHUB_OUTPUT").read_text()
    assert "dubious ownership" in log and "libneeded.so" in log
    assert output.startswith("save=true\n") and output.endswith("exit-code=1\n"), log
    assert f"{tmp_path}/buildmatrix-cache/*/compiles\n{tmp_path}/buildmatrix-cache/*/locks\n" in output
    assert (
        json.loads((tmp_path / "OUT/report.json").read_text())["variants"][0]["machine"]["gpu"]["name"] == "Stand-in 0"
    )
