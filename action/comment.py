"""Creates or updates the gate's one comment on a pull request: comment.py REPORT NUMBER NAME."""

import hashlib
import itertools
import json
import os
import sys
import urllib.request
from pathlib import Path
from typing import Any

PAGE = 100  # the most comments that GitHub lists at once
TIMEOUT_SECONDS = 60
MARKER_DIGITS = 12


def send(method: str, url: str, body: dict[str, str] | None = None) -> Any:
    """Send a request with the token, and return the JSON of the answer."""
    request = urllib.request.Request(
        url,
        data=json.dumps(body).encode() if body else None,
        headers={"Authorization": f"Bearer {os.environ['GITHUB_TOKEN']}", "Accept": "application/vnd.github+json"},
        method=method,
    )
    with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        return json.load(response)


def github(method: str, path: str, body: dict[str, str] | None = None) -> Any:
    """Send a request to a path under the repository's issues."""
    return send(method, f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/issues/{path}", body)


def own_login() -> str:
    """Return the login that the token comments as. REST tells that only to a person's token, and GraphQL to any."""
    answer = send("POST", os.environ["GITHUB_GRAPHQL_URL"], {"query": "{ viewer { login } }"})
    if not (viewer := (answer.get("data") or {}).get("viewer")):
        raise OSError("GitHub did not say whose token this is")
    return str(viewer["login"])


def find_comment(number: str, marker: str) -> int | None:
    """Return the id of the token's own comment that starts with the marker, or None if there is none."""
    login = own_login()
    for page in itertools.count(1):
        comments = github("GET", f"{number}/comments?per_page={PAGE}&page={page}")
        for comment in comments:
            # Anyone can paste the marker, so the author must match too.
            if comment["body"].startswith(marker) and (comment["user"] or {}).get("login") == login:
                return int(comment["id"])
        if len(comments) < PAGE:
            break
    return None


def main(report: str, number: str, name: str) -> None:
    """Post a report as the comment of the gate called `name`. A failure to post is only a warning."""
    marker = f"<!-- buildmatrix {hashlib.sha256(name.encode()).hexdigest()[:MARKER_DIGITS]} -->"
    body = {"body": f"{marker}\n{Path(report).read_text(encoding='utf-8')}"}
    try:
        if known := find_comment(number, marker):
            github("PATCH", f"comments/{known}", body)
        else:
            github("POST", f"{number}/comments", body)
    except OSError as error:
        print(f"::warning title=buildmatrix::No comment was posted ({error}). The job needs `pull-requests: write`.")


if __name__ == "__main__":
    main(*sys.argv[1:])
