"""Has `torch.cuda` tell a project's build files that the variant's GPUs are there."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

_MEMORY = 80 << 30
_MULTIPROCESSORS = 108
_WARP_SIZE = 32
_BUILD_HELPER = "torch.utils.cpp_extension"
_USE_THE_GPU = ("torch", "triton")  # these would go on to start CUDA, so they get the truth


def show(torch: Any, gpus: dict[str, int], capability_marker: str) -> None:
    """Replace the functions with which a build asks about GPUs."""
    names = list(gpus)

    def name_of(device: Any = None) -> str:
        index = device if isinstance(device, int) else torch.device(device or "cuda").index
        return names[index or 0]

    def capability_of(device: Any = None) -> tuple[int, int]:
        open(capability_marker, "a").close()
        return divmod(gpus[name_of(device)], 10)

    def properties_of(device: Any = None) -> SimpleNamespace:
        major, minor = capability_of(device)
        sizes = {"total_memory": _MEMORY, "multi_processor_count": _MULTIPROCESSORS, "warp_size": _WARP_SIZE}
        return SimpleNamespace(name=name_of(device), major=major, minor=minor, **sizes)

    answers: dict[str, Callable[..., Any]] = {
        "is_available": lambda: True,
        "device_count": lambda: len(gpus),
        "current_device": lambda: 0,
        "get_device_name": name_of,
        "get_device_capability": capability_of,
        "get_device_properties": properties_of,
        "get_arch_list": lambda: [f"sm_{capability}" for capability in gpus.values()],
        "is_bf16_supported": lambda including_emulation=True: True,
    }
    for function, answer in answers.items():
        if hasattr(torch.cuda, function):
            setattr(torch.cuda, function, _by_caller(answer, getattr(torch.cuda, function)))


def _by_caller(shown: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    def answer(*arguments: Any, **options: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        gets_the_truth = caller.partition(".")[0] in _USE_THE_GPU and caller != _BUILD_HELPER
        return (real if gets_the_truth else shown)(*arguments, **options)

    answer.__name__ = real.__name__
    return answer
