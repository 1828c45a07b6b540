"""Measures how far apart two answers are, a piece at a time, since an answer may be as large as the GPU's memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

from buildmatrix.results.records import Difference
from buildmatrix.worker.protocol import AnswerPart

_VALUES_AT_ONCE = 1 << 20
_MOST_PLACE_CHARACTERS = 60
_SMALLEST_MASK = 1e30
_MASK_OF_FLOAT16 = -65504

Values = numpy.ndarray[Any, Any]


@dataclass(frozen=True)
class Answer:
    """What a call returned. The file holds the bytes of its parts, one after another."""

    parts: list[AnswerPart]
    path: Path

    def arrays(self) -> Iterator[Values]:
        """Yield each part's numbers, or its bytes if it is not numbers."""
        offset = 0
        for part in self.parts:
            kind = numpy.dtype(part.dtype or numpy.uint8)
            count = part.size // kind.itemsize
            yield numpy.memmap(self.path, kind, "r", offset, (count,)) if count else numpy.empty(0, kind)
            offset += part.size


def difference_between(base: Answer, head: Answer) -> Difference:
    """Return the most that head's numbers differ from the base's, or how the two are unlike in more than numbers."""
    if [part.place for part in base.parts] != [part.place for part in head.parts]:
        return Difference(unlike="it has other parts")
    total = Difference(absolute=0, relative=0)
    for old, new, before, after in zip(base.parts, head.parts, base.arrays(), head.arrays(), strict=True):
        where = f" at {old.place[:_MOST_PLACE_CHARACTERS]}" if old.place else ""
        if old.shape != new.shape:
            return Difference(unlike=f"its shape{where} is {new.shape}, and was {old.shape}")
        if old.dtype is None or new.dtype is None:
            if old.dtype != new.dtype or not numpy.array_equal(before, after):
                return Difference(unlike=f"something{where} differs that is no number")
            continue
        part = _of_numbers(before, after)
        if part.absolute is None or part.relative is None:
            return Difference(unlike=f"{part.unlike}{where}")
        total.absolute = max(total.absolute or 0, part.absolute)
        total.relative = max(total.relative or 0, part.relative)
        total.differing += part.differing
        total.values += part.values
    return total


@numpy.errstate(over="ignore")
def _of_numbers(base: Values, head: Values) -> Difference:
    """Compare two arrays of one length. A value near zero is held against the array's largest, not against itself.

    Values that mask a score are not that largest. Nor is an unchanged integer, since integers are often indices.
    """
    largest = furthest = 0.0
    differing = 0
    wide = numpy.result_type(base.dtype, head.dtype, numpy.longdouble if base.dtype.kind in "iu" else numpy.float64)
    for start in range(0, len(base), _VALUES_AT_ONCE):
        old, new = (values[start : start + _VALUES_AT_ONCE].astype(wide) for values in (base, head))
        differs = (old != new) & ~(numpy.isnan(old) & numpy.isnan(new))
        if not (numpy.isfinite(old[differs]).all() and numpy.isfinite(new[differs]).all()):
            return Difference(unlike="only one side has a NaN or an infinity")
        is_ordinary = (numpy.abs(old) < _SMALLEST_MASK) & (old != _MASK_OF_FLOAT16)
        sets_the_scale = differs if base.dtype.kind in "iub" else differs | is_ordinary
        largest = max(largest, float(numpy.abs(old[sets_the_scale]).max(initial=0)))
        furthest = max(furthest, float(numpy.abs(new[differs] - old[differs]).max(initial=0)))
        differing += int(differs.sum())
    if not math.isfinite(furthest):
        return Difference(unlike="a number moved by more than a float can hold")
    relative = furthest / (largest or furthest) if furthest else 0
    return Difference(absolute=furthest, relative=relative, differing=differing, values=len(base))
