"""Entry points for a checkout. Arguments after `--` go to the command that the session runs."""

import os
import subprocess
from pathlib import Path

import nox

nox.options.sessions = ["tests", "lint"]
nox.options.reuse_venv = "yes"

ROOT = Path(__file__).parent


def install(session: nox.Session, extras: str = "") -> None:
    """Install the project, unless this environment already has today's dependencies."""
    stamp = Path(session.virtualenv.location, "installed-from")
    wanted = f"{ROOT}{extras}\n{(ROOT / 'pyproject.toml').read_text()}"
    if not stamp.exists() or stamp.read_text() != wanted:
        # One run uses little of SciPy, and compiling it all takes longer than importing that. Tests start many runs.
        options = [] if extras else ["--no-compile"]
        session.install(*options, "-e", f".{extras}")
        stamp.write_text(wanted)


def buildmatrix(session: nox.Session, *arguments: str, **env: str) -> None:
    install(session)
    # Not session.run: it turns every exit code into 1, and hides the caller's python3 from system tools.
    command = [str(Path(session.bin, "buildmatrix")), *arguments, *session.posargs]
    code = subprocess.run(command, cwd=session.invoked_from, env={**os.environ, **env}, check=False).returncode
    if code:
        raise SystemExit(code)


@nox.session
def matrix(session: nox.Session) -> None:
    """Build, benchmark and compare a recipe's variants (the bundled example by default)."""
    buildmatrix(session, "run", BUILDMATRIX_RECIPE="example")


@nox.session
def gate(session: nox.Session) -> None:
    """Judge the working tree against a base commit: nox -s gate -- RECIPE --base REF."""
    here = Path(session.invoked_from, "buildmatrix.toml")
    buildmatrix(session, "gate", BUILDMATRIX_RECIPE=str(here) if here.exists() else "example")


@nox.session
def unit(session: nox.Session) -> None:
    """Run the tests that need no compiler, engine or network."""
    install(session, "[dev]")
    session.run("pytest", "--numprocesses=auto", "tests/unit", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run all tests. Those that need a Docker engine are skipped where none answers."""
    install(session, "[dev]")
    session.run("pytest", *(session.posargs or ["--numprocesses=2", "--dist=loadgroup", "--no-loadscope-reorder"]))


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types and the direction of imports."""
    install(session, "[dev]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")
