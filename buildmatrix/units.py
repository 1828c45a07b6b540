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


def _quantity(value: object, units: dict[str, int], example: str) -> float:
    match = re.fullmatch(r"\+?(\d{1,15}(?:\.\d*)?|\.\d+)\s*([a-z%]*)", str(value).strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f'cannot read "{value}". Write it like {example}.')
    return float(match[1]) * units[match[2]]


def parse_bytes(value: object) -> int:
    return round(_quantity(value, _BYTES, '"100 MB" or "1.5 GiB"'))


def parse_seconds(value: object) -> float:
    if clock := re.fullmatch(r"(?:(\d{1,3})-)?(\d{1,4}):(\d\d):(\d\d)", str(value).strip()):
        value = sum(int(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    seconds = _quantity(value, _SECONDS, '"90 s", "5 min" or "2 h"')
    if not seconds:
        raise ValueError("must be more than zero.")
    return seconds


def parse_percent(value: object) -> float:
    """A fraction. The percent sign is required, since 0.5 could be 0.5% or 50%."""
    return _quantity(value, {"%": 1}, '"5%", with the percent sign') / 100


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= size * 0.9995:
            return f"{_three_digits(count / size)} {unit}"
    return f"{count:.0f} B"


def format_seconds(seconds: float) -> str:
    if seconds >= 600:
        return f"{seconds / 60:.0f} min"
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size * 0.9995:
            return f"{_three_digits(seconds / size)} {unit}"
    return f"{_three_digits(seconds * 1e9)} ns"


def format_ratio(ratio: float) -> str:
    """Small changes as a percentage, large ones as a factor."""
    if ratio >= 2:
        return f"{ratio:.1f}x"
    if ratio <= 0.5:
        return f"{ratio:.2g}x"
    change = round((ratio - 1) * 100, 1 if abs(ratio - 1) < 0.1 else None)
    return f"{change:+g}%" if change else "0%"


def format_percent(fraction: float) -> str:
    return f"{fraction * 100:g}%"


def _three_digits(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:.1f}" if abs(value) >= 9.995 else f"{value:.2f}"
