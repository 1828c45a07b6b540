"""What the store is asked, and what its entries say. In a path of a manifest, each passing name is masked."""

from typing import TypedDict


class StoreRequest(TypedDict):
    """How the host wants one build to use the store."""

    read_from: str  # folders, from the home
    write_to: str
    reuses: bool  # False: every command runs, and replaces its entry
    command_id: str  # of the host's command
    tools: str  # a key of the backend and the kind of tools


class Summary(TypedDict):
    """Enough for the host to tell whether a build on another machine may have a use for an entry."""

    tools: str
    sources: dict[str, str]  # the digest of each file of the project's that was read, by its path in the source
    objects: list[str]  # the digests of the object files that were read, and that the build had made
    products: list[str]  # the digests of the outputs


class Output(TypedDict):
    """A file that a command wrote."""

    path: str
    mode: int
    size: int
    digest: str


class Reads(TypedDict):
    """All that a command read, with the state that it found."""

    paths: dict[str, str]
    listings: dict[str, str]
    variables: dict[str, str | None]  # digests, since a value may be secret


class Cost(TypedDict):
    """What running a command took, in fields of build_result.CompilerCall."""

    seconds: float
    peak_memory: int
    largest_process: int
    memory_curve: list[int]
    arch_seconds: dict[str, float]
    phase_seconds: dict[str, float]
    timed_by: str  # the id of the host's command


class CompileRecord(TypedDict):
    """What a command read, wrote, printed and cost."""

    names: list[str]  # the passing names of the build that ran it, which its outputs still hold
    reads: Reads
    outputs: list[Output]
    printed: list[str]  # on standard output and standard error
    cost: Cost
