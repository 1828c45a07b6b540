"""Says which compiler commands of two builds are the same, and which stand for each other."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import PurePosixPath

from buildmatrix.results.records import Build, Command
from buildmatrix.worker.compiler_command import output_of, read, tool_of

_MOST_UNEQUAL = 2


@dataclass(frozen=True)
class Matching:
    """Head's commands, each with one of the base's. A command goes by its place in its build."""

    shared: dict[int, int]  # the same words, which read the same files
    changed: dict[int, int]  # the same source files, or else one that is gone for one that is new
    new: list[int]
    partners: dict[int, int]  # for those of head's own that can be timed again: what to time each beside

    @property
    def own(self) -> list[int]:
        """Return head's commands that the base lacks."""
        return [*self.changed, *self.new]


def match(base: Build, head: Build) -> Matching:
    """Return how the commands of two builds belong together."""
    old, new = dict(enumerate(base.commands)), dict(enumerate(head.commands))
    shared = _take_pairs(old, new, lambda command: command.identity)
    changed = _take_pairs(old, new, lambda c: (c.name, output_of(read(c.arguments, tool_of(c.role)))))
    changed |= _take_pairs(old, new, lambda command: command.name)
    changed |= _take_pairs(old, new, lambda command: tuple(PurePosixPath(name).name for name in command.sources))
    changed |= _take_pairs(old, new, lambda command: tuple(PurePosixPath(name).suffix for name in command.sources))
    # Any command that is known on the base's scale can be the yardstick for a new one.
    yardsticks = [number for number, c in enumerate(base.commands) if c.is_replayable and c.sources and c.seconds]
    partners = {}
    for number in (number for number in [*changed, *new] if head.commands[number].is_replayable):
        seconds, twin = head.commands[number].seconds, changed.get(number)
        has_a_twin = twin is not None and base.commands[twin].is_replayable
        # A ratio to a far shorter command would magnify the error in that one's time.
        if twin is not None and has_a_twin and seconds <= _MOST_UNEQUAL * base.commands[twin].seconds:
            partners[number] = twin
        elif yardsticks and seconds and head.commands[number].sources:
            partners[number] = min(yardsticks, key=lambda other: abs(math.log(base.commands[other].seconds / seconds)))
    return Matching(shared, changed, list(new), partners)


def _take_pairs(
    old: dict[int, Command], new: dict[int, Command], key_of: Callable[[Command], Hashable]
) -> dict[int, int]:
    """Remove the commands that have one key on both sides, and return the base's number for each of head's."""
    waiting = defaultdict(list)
    for number, command in old.items():
        waiting[key_of(command)].append(number)
    pairs = {}
    for number, command in list(new.items()):
        if (key := key_of(command)) and waiting[key]:
            pairs[number] = waiting[key].pop(0)
            del old[pairs[number]], new[number]
    return pairs
