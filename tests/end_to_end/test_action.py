import os
import subprocess
import sys
from pathlib import Path

from projects import ROOT, WORK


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
