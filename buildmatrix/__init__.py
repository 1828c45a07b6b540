"""What a CUDA extension's build configuration costs, and what it breaks."""

from collections.abc import Sequence

__all__ = ["__version__", "main"]
__version__ = "0.1.0"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit code."""
    from buildmatrix.cli.main import main as run

    return run(arguments)
