"""Sizes, durations and percentages, to and from the way people write them."""

import re

_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
# As Slurm and Docker spell them.
_BYTES |= {"k": 2**10, "m": 2**20, "g": 2**30}
_SECONDS = {
    **dict.fromkeys(("", "s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
}
_CLOCK = re.compile(r"(?:(\d{1,3})-)?(\d{1,4}):(\d\d):(\d\d)")  # Slurm's days-hours:minutes:seconds
_CLOCK_SECONDS = (86400, 3600, 60, 1)
# To three digits, this share of a unit rounds up to a whole one: 999.6 kB is written as 1.00 MB.
_NEARLY_ONE = 0.9995
_MINUTES_FROM_SECONDS = 600
_DECIMAL_BELOW_CHANGE = 0.1


def _quantity(value: object, units: dict[str, int], example: str) -> float:
    match = re.fullmatch(r"\+?(\d{1,15}(?:\.\d*)?|\.\d+)\s*([a-z%]*)", str(value).strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f'cannot read "{value}". Write it like {example}.')
    return float(match[1]) * units[match[2]]


def parse_bytes(value: object) -> int:
    """Return the bytes in a size such as "100 MB", or raise ValueError."""
    return round(_quantity(value, _BYTES, '"100 MB" or "1.5 GiB"'))


def parse_seconds(value: object) -> float:
    """Return the seconds in a duration such as "5 min" or "1:30:00", or raise ValueError."""
    if clock := _CLOCK.fullmatch(str(value).strip()):
        value = sum(int(part or 0) * unit for part, unit in zip(clock.groups(), _CLOCK_SECONDS, strict=True))
    seconds = _quantity(value, _SECONDS, '"90 s", "5 min" or "2 h"')
    if not seconds:
        raise ValueError("must be more than zero.")
    return seconds


def parse_percent(value: object) -> float:
    """Return a percentage as a fraction. The percent sign is required, since 0.5 could be 0.5% or 50%."""
    return _quantity(value, {"%": 1}, '"5%", with the percent sign') / 100


def format_bytes(count: float) -> str:
    """Return a size to three digits, in decimal units: "1.50 MB"."""
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= size * _NEARLY_ONE:
            return f"{_three_digits(count / size)} {unit}"
    return f"{count:.0f} B"


def format_seconds(seconds: float) -> str:
    """Return a duration in the unit that suits it, from nanoseconds to minutes."""
    if seconds >= _MINUTES_FROM_SECONDS:
        return f"{seconds / 60:.0f} min"
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size * _NEARLY_ONE:
            return f"{_three_digits(seconds / size)} {unit}"
    return f"{_three_digits(seconds * 1e9)} ns"


def format_ratio(ratio: float) -> str:
    """Return a small change as a percentage, and a doubling or halving or more as a factor."""
    if round(ratio, 2) >= 2:
        return f"{ratio:.1f}x"
    if ratio <= 0.5:
        return f"{ratio:.2g}x"
    decimals = 1 if abs(ratio - 1) < _DECIMAL_BELOW_CHANGE else 0
    change = round((ratio - 1) * 100, decimals)
    return f"{change:+g}%" if change else "0%"


def format_percent(fraction: float) -> str:
    """Return a fraction as a percentage: "5%" for 0.05."""
    return f"{fraction * 100:g}%"


def _three_digits(value: float) -> str:
    """Return a number to three digits. The limits are the values that round up to 100 and to 10."""
    if abs(value) >= 99.95:
        return f"{value:.0f}"
    if abs(value) >= 9.995:
        return f"{value:.1f}"
    return f"{value:.2f}"
