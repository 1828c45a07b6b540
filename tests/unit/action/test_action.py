import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from projects import ROOT

LOGINS = {"workflow": "github-actions[bot]", "app": "gatekeeper[bot]", "personal": "ada", "nameless": None}
FIRST_ON_NODE_24 = {
    "cache": 5,
    "checkout": 5,
    "download-artifact": 7,
    "setup-python": 6,
    "upload-artifact": 6,
    "deploy-pages": 5,
    "upload-pages-artifact": 5,
}


def user(login):
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


@pytest.fixture
def comments():
    return [{"id": n, "user": user("stranger"), "body": "hello"} for n in range(120)]


@pytest.fixture
def post(comments, tmp_path):
    """Runs comment.py against a server that has the calls on a pull request's comments, and says whose a token is."""

    class GitHub(BaseHTTPRequestHandler):
        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            token = self.headers["Authorization"].removeprefix("Bearer ")
            if token not in LOGINS:
                return self.send_error(403)
            login, answer = LOGINS[token], {}
            if self.path == "/graphql":
                answer = {"data": login and {"viewer": {"login": login}}}
            elif self.command == "POST":
                comments.append({"id": len(comments), "user": user(login)} | body)
            elif self.command == "PATCH":
                comments[int(self.path.rpartition("/")[2])] |= body
            else:
                page = int(self.path.rpartition("page=")[2])
                answer = comments[(page - 1) * 100 : page * 100]
            self.send_response(200)
            self.end_headers()
            return self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST = do_PATCH = answer

    def run(text, token):
        (tmp_path / "comment.md").write_text(text)
        url = f"http://127.0.0.1:{server.server_port}"
        env = {"GITHUB_API_URL": url, "GITHUB_GRAPHQL_URL": f"{url}/graphql"}
        env |= {"GITHUB_REPOSITORY": "o/r", "GITHUB_TOKEN": token}
        command = [sys.executable, ROOT / "action/comment.py", tmp_path / "comment.md", "7", "gate"]
        return subprocess.check_output(command, env=env, text=True)

    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield run
        server.shutdown()


@pytest.mark.parametrize("token", ["workflow", "app", "personal"])
def test_one_comment_is_updated_in_place_and_no_copy_of_it_is(post, comments, token):
    post("first", token)
    for number, author in enumerate([user("stranger"), user("parrot[bot]"), None]):
        comments[number] |= {"user": author, "body": comments[120]["body"]}
    post("second", token)
    assert [comment["body"].splitlines()[-1] for comment in comments[:3] + comments[120:]] == ["first"] * 3 + ["second"]


@pytest.mark.parametrize("token", ["refused", "nameless"])
def test_a_token_that_does_not_work_is_only_a_warning(post, comments, token):
    assert "::warning" in post("first", token)
    assert len(comments) == 120


def test_every_action_used_runs_on_node_24():
    files = [ROOT / "action.yml", *ROOT.glob("docs/examples/*.yml"), *ROOT.glob(".github/workflows/*.yml")]
    used = re.findall(r"uses: actions/([\w-]+)\S*@v(\d+)", "".join(file.read_text() for file in files))
    assert {name for name, _ in used} == set(FIRST_ON_NODE_24)
    assert [(name, major) for name, major in used if int(major) < FIRST_ON_NODE_24[name]] == []


def test_the_gate_runs_again_when_a_label_that_accepts_is_taken_off():
    assert "labeled, unlabeled]" in (ROOT / "docs/examples/gate-workflow.yml").read_text()
