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
        return Difference(unlike="it has other parts", is_spoiled=True)
    parts = [_of_a_part(*each) for each in zip(base.parts, head.parts, base.arrays(), head.arrays(), strict=True)]
    if unlike := [part for part in parts if part.unlike]:
        return max(unlike, key=lambda part: part.is_spoiled)
    return Difference(
        absolute=max((part.absolute or 0 for part in parts), default=0),
        relative=max((part.relative or 0 for part in parts), default=0),
        differing=sum(part.differing for part in parts),
        values=sum(part.values for part in parts),
    )


def _of_a_part(old: AnswerPart, new: AnswerPart, before: Values, after: Values) -> Difference:
    where = f" at {old.place[:_MOST_PLACE_CHARACTERS]}" if old.place else ""
    if old.shape != new.shape:
        # The length of a text or of bytes is no shape.
        return Difference(unlike=f"its shape{where} is {new.shape}, and was {old.shape}", is_spoiled=bool(old.dtype))
    if old.dtype is None or new.dtype is None:
        is_same = old.dtype == new.dtype and numpy.array_equal(before, after)
        return Difference(unlike=None if is_same else f"something{where} differs that is no number")
    part = _of_numbers(before, after)
    return part.model_copy(update={"unlike": part.unlike and f"{part.unlike}{where}"})


@numpy.errstate(over="ignore")
def _of_numbers(base: Values, head: Values) -> Difference:
    """Compare two arrays of one length. A value near zero is held against the array's largest, not against itself.

    Values that mask a score are not that largest. Nor is an unchanged integer, since integers are often indices.
    """
    largest = furthest = 0.0
    differing, had_one = 0, False
    wide = numpy.result_type(base.dtype, head.dtype, numpy.longdouble if base.dtype.kind in "iu" else numpy.float64)
    for start in range(0, len(base), _VALUES_AT_ONCE):
        old, new = (values[start : start + _VALUES_AT_ONCE].astype(wide) for values in (base, head))
        differs = (old != new) & ~(numpy.isnan(old) & numpy.isnan(new))
        if not numpy.isfinite(new[differs]).all():
            return Difference(unlike="it has a new NaN or infinity", is_spoiled=True)
        had_one |= not numpy.isfinite(old[differs]).all()
        is_ordinary = (numpy.abs(old) < _SMALLEST_MASK) & (old != _MASK_OF_FLOAT16)
        sets_the_scale = differs if base.dtype.kind in "iub" else differs | is_ordinary
        largest = max(largest, float(numpy.abs(old[sets_the_scale]).max(initial=0)))
        furthest = max(furthest, float(numpy.abs(new[differs] - old[differs]).max(initial=0)))
        differing += int(differs.sum())
    if had_one:
        return Difference(unlike="only the base has a NaN or an infinity")
    if not math.isfinite(furthest):
        return Difference(unlike="a number moved by more than a float can hold")
    relative = furthest / (largest or furthest) if furthest else 0
    return Difference(absolute=furthest, relative=relative, differing=differing, values=len(base))
