"""The difference between two variants, as settings that can be applied one at a time."""

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from buildmatrix.matrix.plan import VariantMaker
from buildmatrix.matrix.recipe import FlagSet
from buildmatrix.matrix.variant import Variant
from buildmatrix.worker.compiler_command import read, tool_of

_FLAG_LISTS = ("nvcc", "cxx", "link")


class Setting(NamedTuple):
    """One step from the base towards head: an axis's label, a variable, or a compiler option with its value."""

    name: str
    kind: str  # "axis", "env", "nvcc", "cxx" or "link"
    words: tuple[str, ...]  # an axis and its label, a variable and its value, or an option as typed
    is_removal: bool = False


def _options(variant: Variant, flag_list: str) -> list[tuple[str, ...]]:
    """Return the words of each option in one of a variant's flag lists, with its value."""
    return [argument.words for argument in read(getattr(variant.flags, flag_list), tool_of(flag_list))]


def differences(base: Variant, head: Variant) -> Iterator[Setting]:
    """Yield the settings that together turn the base into head."""
    for axis, label in head.axes.items():
        if axis != "flags" and base.axes[axis] != label:
            yield Setting(f"{axis}={label}", "axis", (axis, label))
    for kind in _FLAG_LISTS:
        old = dict.fromkeys(_options(base, kind))
        new = dict.fromkeys(_options(head, kind))
        yield from (Setting(" ".join(option), kind, option, is_removal=True) for option in old if option not in new)
        yield from (Setting(" ".join(option), kind, option) for option in new if option not in old)
    for name, value in (base.flags.env | head.flags.env).items():
        if base.flags.env.get(name) != head.flags.env.get(name):
            yield Setting(f"{name}={value}", "env", (name, value), is_removal=name not in head.flags.env)


def apply(maker: VariantMaker, base: Variant, head: Variant, settings: Collection[Setting]) -> Variant:
    """Return the base variant with these of head's settings applied."""
    axes = base.axes | {setting.words[0]: setting.words[1] for setting in settings if setting.kind == "axis"}
    flags = {}
    for kind in _FLAG_LISTS:
        chosen = {setting.words for setting in settings if setting.kind == kind}
        kept = [option for option in _options(base, kind) if option not in chosen]
        gained = [option for option in _options(head, kind) if option in chosen]
        flags[kind] = [word for option in kept + gained for word in option]
    env = dict(base.flags.env)
    for setting in (setting for setting in settings if setting.kind == "env"):
        name, value = setting.words
        if setting.is_removal:
            env.pop(name, None)
        else:
            env[name] = value
    return maker.make(axes, FlagSet.model_construct(None, env=env, **flags))


def prerequisites(maker: VariantMaker, base: Variant, head: Variant, settings: list[Setting]) -> list[Setting]:
    """Return the fewest other settings that make these buildable, as libc++ needs clang."""
    others = [
        setting
        for setting in differences(base, head)
        if setting not in settings and (setting.kind == "axis" or "unsupported-compiler" in setting.name)
    ]
    subsets = (list(subset) for size in range(len(others) + 1) for subset in itertools.combinations(others, size))
    return next((extra for extra in subsets if not apply(maker, base, head, settings + extra).unsupported), others)
