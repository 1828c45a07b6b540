"""What the wrappers are told about the variant."""

import json
import os
from typing import TypedDict

from ..compile_store.records import StoreRequest

SETTINGS_FILE = "shim.json"
PLACEHOLDER = "--buildmatrix-flag-{}-"


class AddedFlags(TypedDict):
    """What the wrappers add to the project's own commands."""

    cxx: list[str]
    link: list[str]
    nvcc: list[str]
    host_compiler: str


class ShimSettings(TypedDict):
    """All that the wrappers are told about the variant."""

    added: AddedFlags | None  # None for a `command` build
    host_placeholders: dict[str, str]  # each placeholder, and its cxx or link flag
    nvcc_placeholders: dict[str, str]
    python_prefix: str
    source: str
    syntax_only: list[str]  # the option that ends nvcc after its front end, if this nvcc has it
    store: StoreRequest | None  # None: no compile is stored or reused
    # These are the spec's.
    command: str
    gencode: list[str]
    stand_in_targets: list[str]  # the targets that the build system was told, which `gencode` replaces
    impose_archs: bool
    gpus: dict[str, int]
    stdlib: str
    uses_cuda: bool
    artifacts: list[str]
    stubbed: list[str]
    syntax_seconds: float
    is_dry_run: bool
    chooses_its_compiler: bool


def read_settings(tools: str) -> ShimSettings:
    """Return what the wrappers in this tools folder are told."""
    with open(os.path.join(tools, SETTINGS_FILE)) as file:
        settings: ShimSettings = json.load(file)
    return settings
