"""The command that watches a project's own build."""

from pathlib import Path

import click


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The run folder to write.")
@click.option("--artifacts", multiple=True, required=True, metavar="GLOB", help="The files to read. Repeatable.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def record(out: Path, artifacts: tuple[str, ...], command: tuple[str, ...]) -> int:
    """Run COMMAND in place and unchanged, and record its compiles and its files. The exit code is COMMAND's."""
    from buildmatrix.execute.recording.passing_through import end_like
    from buildmatrix.execute.recording.recorder import Recorder

    return end_like(Recorder(list(command), out, list(artifacts)).record())
