import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from projects import ROOT


@pytest.fixture
def github():
    """The three calls on a pull request's comments."""

    class Comments(BaseHTTPRequestHandler):
        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            if self.command == "POST":
                comments.append({"id": len(comments), "user": {"type": "Bot"}} | body)
            elif self.command == "PATCH":
                comments[int(self.path.rpartition("/")[2])] |= body
            page = int(self.path.rpartition("page=")[2]) if self.command == "GET" else 1
            self.send_response(200 if self.headers["Authorization"] == "Bearer writer" else 403)
            self.end_headers()
            self.wfile.write(json.dumps(comments[(page - 1) * 100 : page * 100]).encode())

        do_GET = do_POST = do_PATCH = answer

    comments = [{"id": n, "user": {"type": "User"}, "body": "hello"} for n in range(120)]
    with HTTPServer(("127.0.0.1", 0), Comments) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", comments
        server.shutdown()


def test_one_comment_is_updated_in_place(github, tmp_path):
    url, comments = github

    def post(text, token="writer"):
        (tmp_path / "comment.md").write_text(text)
        env = {"GITHUB_API_URL": url, "GITHUB_REPOSITORY": "o/r", "GITHUB_TOKEN": token}
        command = [sys.executable, ROOT / "action/comment.py", tmp_path / "comment.md", "7", "gate"]
        return subprocess.check_output(command, env=env, text=True)

    post("first")
    comments[3]["body"] = comments[120]["body"]
    post("second")
    assert [comment["body"].splitlines()[-1] for comment in (comments[3], *comments[120:])] == ["first", "second"]
    assert "::warning" in post("third", token="reader")
