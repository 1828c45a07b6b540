"""Ends a plain `docker build` of a rendered context as the project's own build ended."""

import json
import sys

from ..build_result import Loading
from ..spec import Home


def exit_if_failed(home: Home) -> None:
    """Print the build's log and exit with 1, unless it wrote artifacts that load."""
    products = json.loads(home.result.read_text())["outcome"].get("products")
    if not products:
        problem = "The build failed."
    elif not products["artifacts"]:
        problem = "The build wrote no artifact."
    elif Loading(**products["loading"]).has_failed:
        problem = "The build does not load."
    else:
        return
    sys.stderr.buffer.write((home.out / "build.log").read_bytes())
    sys.exit(problem)
