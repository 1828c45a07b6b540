"""The scripts of the GitLab example, against a server that holds one artifact."""

import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from projects import ROOT

RESTORE, GATE, STORE = re.findall(r"- \|\n((?: {6}.*\n)+)", (ROOT / "docs/examples/gitlab-ci.yml").read_text())
ADDRESS = "/projects/5/jobs/artifacts/main/raw/buildmatrix-store.tar.gz?job=buildmatrix-store&"
BUILDMATRIX = """
buildmatrix() {
    echo "base $3"
    for folder in compiles locks tools; do
        mkdir -p "$BUILDMATRIX_CACHE/buildmatrix-1/$folder"
        touch -d @1000 "$BUILDMATRIX_CACHE/buildmatrix-1/$folder/$3"
    done
    return "$CODE"
}
"""

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


@pytest.fixture
def job(tmp_path):
    """Runs a job's script on a fresh runner. The server has what the last job left as its artifact."""
    artifact = tmp_path / "buildmatrix-store.tar.gz"

    class GitLab(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in (f"{ADDRESS}job_token=job", f"{ADDRESS}private_token=reader") or not artifact.exists():
                return self.send_error(404)
            self.send_response(200)
            self.end_headers()
            return self.wfile.write(artifact.read_bytes())

    def run(script, **changes):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        env = {"PATH": os.environ["PATH"], "BUILDMATRIX_CACHE": tmp_path / "cache", "CODE": "0"}
        env |= {"CI_API_V4_URL": f"http://127.0.0.1:{server.server_port}", "CI_JOB_TOKEN": "job"}
        env |= {"CI_PROJECT_ID": "5", "CI_DEFAULT_BRANCH": "main", "CI_MERGE_REQUEST_DIFF_BASE_SHA": "abc"}
        command = ["bash", "-eo", "pipefail", "-c", BUILDMATRIX + RESTORE + script]
        return subprocess.run(command, cwd=tmp_path, env=env | changes, capture_output=True, text=True)

    with HTTPServer(("127.0.0.1", 0), GitLab) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield run
        server.shutdown()


@pytest.mark.parametrize("token", [{}, {"CI_JOB_TOKEN": "refused", "STORE_READ_TOKEN": "reader"}])
def test_a_merge_request_starts_with_what_the_default_branch_stored(job, tmp_path, token):
    first = job(STORE, CODE="1")
    assert (first.returncode, "No store" in first.stdout) == (0, True)
    done = job(GATE, CODE="1", **token)
    assert (done.returncode, done.stdout) == (1, "base abc\n")
    restored = {file.parent.name: file.stat().st_mtime for file in tmp_path.glob("cache/*/*/HEAD")}
    assert restored == {"compiles": 1000, "locks": 1000}


def test_a_cut_artifact_does_not_stop_the_gate(job, tmp_path):
    job(STORE)
    os.truncate(tmp_path / "buildmatrix-store.tar.gz", 60)
    done = job(GATE, CI_MERGE_REQUEST_TARGET_BRANCH_SHA="tip")
    assert (done.returncode, done.stdout) == (0, "base tip\n")


def test_a_gate_that_could_not_run_stores_nothing(job, tmp_path):
    assert job(STORE, CODE="4").returncode != 0
    assert not (tmp_path / "buildmatrix-store.tar.gz").exists()
