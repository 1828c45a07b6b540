"""Weighs the evidence that a series of log-ratios is above zero, in a way that is valid however often it is looked at.

Evidence is the wealth of a gambler who starts with 1 and bets on each block in turn. If the series is not
above zero, the chance that it ever reaches w is at most about 1/w. There are three ways to bet:

- `_by_direction` assumes nothing about the noise, and gains little from any one block.
- `_by_steadiness` gains quickly when the blocks agree with each other.
- `_by_size` gains quickly when the blocks are further out than noise goes, whether or not they agree.

Many series are weighed at once, as the columns of an array, since a large matrix has 200,000 of them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
# Adds or multiplies along the axis of blocks, which is the last but one.
_Fold = Callable[[np.ufunc, Array], Array]

# Betting by direction overshoots any goal that it reaches, and so uses only four fifths of its chance of
# being wrong. The other two ways get half of the rest each.
_SHARE_OF_EACH_QUICK_WAY = 0.1

# The money that is bet by direction is split between bold and careful bets.
_STAKES = np.array([0.3, 0.6, 0.9]).reshape(3, 1, 1, 1)
_SCALES = np.array([0.02, 0.06, 0.2]).reshape(3, 1, 1)

# The variance of the prior on mean over spread. It also limits what a few blocks can show by agreeing exactly.
_EFFECT_VARIANCE = 8.0
_TINY = 1e-30  # keeps a series of zeros from dividing by zero

# Each long shot is a ratio, and the odds that noise alone takes a block past it: at most one time in so many.
_LONG_SHOTS = {1.25: 5, 1.6: 11, 2.5: 25, 5: 100, 15: 20_000}
_LONG_SHOT_STAKE = 0.98
# Stalled processes decide nothing, however long they stalled, unless they are this many and this share of all.
_LEAST_WINS = 3
_LEAST_SHARE_OF_WINS = 0.75
_LINES = np.log(list(_LONG_SHOTS)).reshape(-1, 1, 1)
_LOG_LOSS = np.log(1 - _LONG_SHOT_STAKE)
_LOG_WINS = np.log([1 - _LONG_SHOT_STAKE + _LONG_SHOT_STAKE * odds for odds in _LONG_SHOTS.values()]).reshape(-1, 1, 1)

_HALVINGS = 15  # steps of the search for an interval's end


class SeriesTable(NamedTuple):
    """Some series side by side: a row for each block, and a column for each series."""

    values: Array
    present: Array  # 1 where the series has that block, and 0 below its end

    @classmethod
    def of(cls, series: Sequence[Sequence[float]]) -> "SeriesTable":
        """Return the table of series that may differ in length."""
        lengths = np.array([len(one) for one in series])
        longest = int(lengths.max())
        padded = [[*one, *[one[0]] * (longest - len(one))] for one in series]
        present = np.arange(longest)[:, None] < lengths
        return cls(np.array(padded, dtype=np.float64).T.copy(), present.astype(np.float64))

    def mirrored(self) -> "SeriesTable":
        """Return the table with every sign turned, so that evidence for "above" is evidence for "below"."""
        return SeriesTable(-self.values, self.present)


def evidence_by_block(table: SeriesTable, lines: Array | float) -> Array:
    """Return the evidence that each series is above its line, as it stood after each block."""
    return _evidence(table, lines, lambda operation, terms: operation.accumulate(terms, axis=-2))


def lower_bounds(table: SeriesTable, level: float) -> Array:
    """Return the highest line that each series is shown to be above, at this level of evidence; NaN if none is."""

    def in_all(operation: np.ufunc, terms: Array) -> Array:
        return np.asarray(operation.reduce(terms, axis=-2, keepdims=True))

    def is_shown_above(lines: Array) -> NDArray[np.bool_]:
        return np.asarray(_evidence(table, lines, in_all)[0] >= level)

    low = table.values.min(axis=0) - _LINES.max() - _SCALES.max()  # every bet on this line wins in full
    high = table.values.max(axis=0)
    is_bounded = is_shown_above(low)
    if not is_bounded.any():
        return np.full(len(low), np.nan)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_above = is_shown_above(middle)
        low = np.where(is_above, middle, low)
        high = np.where(is_above, high, middle)
    return np.where(is_bounded, low, np.nan)


@np.errstate(over="ignore")
def _evidence(table: SeriesTable, lines: Array | float, fold: _Fold) -> Array:
    excess = (table.values - lines) * table.present
    blocks = fold(np.add, table.present)
    quick = np.maximum(_by_steadiness(excess, blocks, fold), _by_size(excess, blocks, fold))
    return np.maximum(_by_direction(excess, fold), _SHARE_OF_EACH_QUICK_WAY * quick)


def _by_direction(excess: Array, fold: _Fold) -> Array:
    """Return the wealth from betting that each block is above zero. A block far above wins no more than one near."""
    returns = _STAKES * np.clip(excess / _SCALES, -1, 1)
    returns += 1
    return np.asarray(fold(np.multiply, returns).mean(axis=(0, 1)))


def _by_steadiness(excess: Array, blocks: Array, fold: _Fold) -> Array:
    """Return the Bayes factor of a one-sided t test, which, unlike its p-value, may be looked at after each block."""
    total = np.maximum(fold(np.add, excess), 0)
    squares = fold(np.add, excess**2) + _TINY
    explained = total**2 / (squares * (blocks + 1 / _EFFECT_VARIANCE))
    two_sided = (1 - explained) ** (-blocks / 2) / np.sqrt(1 + blocks * _EFFECT_VARIANCE)
    return np.asarray(2 * two_sided)


def _by_size(excess: Array, blocks: Array, fold: _Fold) -> Array:
    """Return the wealth of the best long shot, each of which starts with an equal part of the money."""
    wins = fold(np.add, (excess > _LINES).astype(np.float64))
    best = (wins * _LOG_WINS + (blocks - wins) * _LOG_LOSS).max(axis=0)
    is_the_rule = wins.max(axis=0) >= np.maximum(_LEAST_WINS, _LEAST_SHARE_OF_WINS * blocks)
    return np.where(is_the_rule, np.exp(best) / len(_LONG_SHOTS), 0)
