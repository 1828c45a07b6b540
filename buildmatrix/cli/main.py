"""The command group, and the one place where errors become messages and exit codes."""

import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence

import click

from buildmatrix import __version__
from buildmatrix.cli import building, machine, reading, recording, sharding, tracking
from buildmatrix.errors import OUT_OF_SPACE_ERRNOS, BuildmatrixError, Exit, OutOfSpaceError


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrderOfUse,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    commands=[
        machine.init, building.plan, building.probe, building.run, building.gate, building.bisect, tracking.track,
        recording.record, reading.inspect, reading.advise, reading.jobs, reading.compare, reading.report,
        sharding.build, sharding.merge, sharding.bench,
        building.render, machine.doctor, machine.check_gpu, machine.clean,
    ],
)  # fmt: skip
@click.version_option(__version__, prog_name="buildmatrix")
def buildmatrix() -> None:
    """What a CUDA extension's build configuration costs, and what it breaks.

    RECIPE defaults to buildmatrix.toml. Write one with `init`, or try `buildmatrix run example`.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. Every error becomes a message on standard error."""
    try:
        return int(buildmatrix.main(arguments, "buildmatrix", standalone_mode=False) or Exit.OK)
    except click.ClickException as error:
        error.show()
        return Exit.BAD_INPUT
    except BuildmatrixError as error:
        return _fail(str(error), error.exit_code)
    except (KeyboardInterrupt, click.Abort):
        return _fail(
            "Interrupted. What had finished is kept: the same command with the same --out resumes.", Exit.INTERRUPTED
        )
    except OSError as error:
        if error.errno in OUT_OF_SPACE_ERRNOS:
            return _fail(str(OutOfSpaceError(error.filename2 or error.filename)), Exit.UNAVAILABLE)
        where = f"{error.filename}: " if error.filename else ""
        return _fail(f"{where}{error.strerror or error}. Check the path and its permissions.", Exit.BAD_INPUT)
    except Exception:
        return _fail(f"This is a bug in buildmatrix. Please report it with:\n{traceback.format_exc()}", Exit.BUG)


def _fail(message: str, code: Exit) -> int:
    click.echo(f"error: {message}", err=True)
    return code


def console() -> None:
    """Run the command line as a program: set up signals, run `main`, and exit with its code."""
    # Even where a script's `&` has set it to be ignored: it is how a run is told to stop and clean up.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A CI time limit or a closed terminal should clean up as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    # A large run is millions of objects with no cycles, which the collector would walk again and again.
    gc.set_threshold(200_000, 50, 100)
    code = main()
    sys.stdout.flush()
    sys.stderr.flush()
    # rattler's threads can crash an interpreter that is shutting down, which would replace the exit code.
    if "rattler" in sys.modules:
        os._exit(code)
    sys.exit(code)
