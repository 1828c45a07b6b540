"""The error that both installers raise."""

from buildmatrix.errors import UnavailableError


class ToolchainError(UnavailableError):
    """One variant's tools cannot be had. The other variants go on."""
