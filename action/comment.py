"""Creates or updates the gate's one comment on a pull request: comment.py REPORT NUMBER NAME."""

import hashlib
import itertools
import json
import os
import sys
import urllib.request
from pathlib import Path
from typing import Any

PAGE = 100


def github(method: str, path: str, body: dict[str, str] | None = None) -> Any:
    request = urllib.request.Request(
        f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/issues/{path}",
        data=json.dumps(body).encode() if body else None,
        headers={"Authorization": f"Bearer {os.environ['GITHUB_TOKEN']}", "Accept": "application/vnd.github+json"},
        method=method,
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def find_comment(number: str, marker: str) -> int | None:
    for page in itertools.count(1):
        comments = github("GET", f"{number}/comments?per_page={PAGE}&page={page}")
        for comment in comments:
            # Anyone can paste the marker, so only a bot's comment counts as ours.
            if comment["body"].startswith(marker) and (comment["user"] or {}).get("type") == "Bot":
                return int(comment["id"])
        if len(comments) < PAGE:
            break
    return None


def main(report: str, number: str, name: str) -> None:
    marker = f"<!-- buildmatrix {hashlib.sha256(name.encode()).hexdigest()[:12]} -->"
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
