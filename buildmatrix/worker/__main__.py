"""The worker's three jobs, each for the variant whose home holds this package."""

import argparse
import json
import os
from pathlib import Path

from .secrets import PASSED_TO_AN_IMAGE
from .spec import Home


def main() -> None:
    """Do the job that the command line names. Each imports only what it needs."""
    parser = argparse.ArgumentParser(prog="buildmatrix_worker")
    jobs = parser.add_subparsers(dest="job", required=True)
    building = jobs.add_parser("build", help="run the timed build")
    building.add_argument("--compiler", type=Path, help="the managed compiler's prefix")
    building.add_argument("--cuda", type=Path, help="the managed toolkit's prefix")
    building.add_argument("--watch-stdin", action="store_true", help="stop when standard input ends")
    jobs.add_parser("serve", help="run benchmarks for the host")
    entering = jobs.add_parser("enter", help="run a command with the build importable")
    entering.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    home = Home(Path(__file__).resolve().parents[2])  # this file is HOME/worker/buildmatrix_worker/__main__.py

    if arguments.job == "build":
        from .building.build import build
        from .processes import when_host_goes

        if os.environ.get(PASSED_TO_AN_IMAGE, "").startswith("{"):
            os.environ.update(json.loads(os.environ.pop(PASSED_TO_AN_IMAGE)))
        if arguments.watch_stdin:
            when_host_goes(str(home.root))
        build(home, arguments.compiler, arguments.cuda)
        if home.built_by_hand.exists():
            from .building.by_hand import exit_if_failed

            exit_if_failed(home)
    elif arguments.job == "serve":
        from .agent import serve

        serve(home)
    else:
        from .environment import run_environment

        os.execvpe(arguments.command[0], arguments.command, run_environment(home, home.spec()))


main()
