"""The difference between two variants, as settings that can be applied one at a time."""

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from buildmatrix.matrix.plan import VariantMaker
from buildmatrix.matrix.recipe import FlagSet
from buildmatrix.matrix.variant import Variant

_FLAG_LISTS = ("nvcc", "cxx", "link")
# Options whose value starts with a dash, and so would pass for an option of its own.
_FORWARDERS = ("-X", "--compiler-options", "--ptxas-options", "--linker-options", "-mllvm")


class Setting(NamedTuple):
    name: str
    kind: str  # "axis", "env", "nvcc", "cxx" or "link"
    words: tuple[str, ...]
    is_removal: bool = False


def _options(flags: list[str]) -> list[tuple[str, ...]]:
    """Each option with its value."""
    options: list[tuple[str, ...]] = []
    for word in flags:
        wants_value = bool(options) and len(options[-1]) == 1 and "=" not in options[-1][0]
        if wants_value and (options[-1][0].startswith(_FORWARDERS) or not word.startswith("-")):
            options[-1] += (word,)
        else:
            options.append((word,))
    return options


def differences(base: Variant, head: Variant) -> Iterator[Setting]:
    for axis, label in head.axes.items():
        if axis != "flags" and base.axes[axis] != label:
            yield Setting(f"{axis}={label}", "axis", (axis, label))
    for kind in _FLAG_LISTS:
        old, new = (dict.fromkeys(_options(getattr(variant.flags, kind))) for variant in (base, head))
        yield from (Setting(" ".join(option), kind, option, is_removal=True) for option in old if option not in new)
        yield from (Setting(" ".join(option), kind, option) for option in new if option not in old)
    for name, value in (base.flags.env | head.flags.env).items():
        if base.flags.env.get(name) != head.flags.env.get(name):
            yield Setting(f"{name}={value}", "env", (name, value), is_removal=name not in head.flags.env)


def apply(maker: VariantMaker, base: Variant, head: Variant, settings: Collection[Setting]) -> Variant:
    axes = base.axes | {setting.words[0]: setting.words[1] for setting in settings if setting.kind == "axis"}
    flags = {}
    for kind in _FLAG_LISTS:
        old, new = (_options(getattr(variant.flags, kind)) for variant in (base, head))
        chosen = {setting.words for setting in settings if setting.kind == kind}
        kept = [option for option in old if option not in chosen] + [option for option in new if option in chosen]
        flags[kind] = [word for option in kept for word in option]
    env = dict(base.flags.env)
    for setting in (setting for setting in settings if setting.kind == "env"):
        env[setting.words[0]] = setting.words[1]
        if setting.is_removal:
            del env[setting.words[0]]
    return maker.make(axes, FlagSet.model_construct(None, env=env, **flags))


def prerequisites(maker: VariantMaker, base: Variant, head: Variant, settings: list[Setting]) -> list[Setting]:
    """The fewest other settings that make these buildable, as libc++ needs clang."""
    others = [
        setting
        for setting in differences(base, head)
        if setting not in settings and (setting.kind == "axis" or "unsupported-compiler" in setting.name)
    ]
    subsets = (list(subset) for size in range(len(others) + 1) for subset in itertools.combinations(others, size))
    return next((extra for extra in subsets if not apply(maker, base, head, settings + extra).unsupported), others)
