"""Masks credentials. All text that leaves the worker goes through here, so the host cannot store or print them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

MASK = "****"
# Carries project.pass_env into an image's build, as JSON. Docker keeps only the proxies' arguments out of an image.
PASSED_TO_AN_IMAGE = "ftp_proxy"
_SHORTEST_SECRET = 6  # masking a value such as "1" would garble all else
_SIZES_OF_AN_END = range(120, 3, -1)
_SHORTEST_TOKEN_IN_A_PATH = 12
_FREE_TEXT = ("arguments", "error", "reason", "log", "note", "problem", "no_device_time", "group", "place")
_USER_INFO = re.compile(r"(?<=://)[^/\s\"]*@")
_PASSWORD = re.compile(r"://(?:[^/\s:@]*:)?([^/\s]+)@")
_QUERY = re.compile(r"(https?://[^\s?\"]+)\?[^\s\"'\]\\]+")
_QUERY_VALUE = re.compile(r"[?&][\w-]+=([^\s&]{8,})")


def masked(text: str, secrets: Iterable[str] = ()) -> str:
    """Return the text without these secrets, and without the passwords and queries of its URLs."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
        # pytest shortens a long value to its two ends, and a message may be cut short in the middle of one.
        if "..." in text:
            starts = "|".join(re.escape(secret[:size]) for size in _SIZES_OF_AN_END)
            ends = "|".join(re.escape(secret[-size:]) for size in _SIZES_OF_AN_END)
            text = re.sub(rf"(?:{starts})(?=\.\.\.)", MASK, text)
            text = re.sub(rf"\.\.\.\S*?(?:{ends})", f"...{MASK}", text)
        cut = next((size for size in range(len(secret), _SHORTEST_SECRET - 1, -1) if text.endswith(secret[:size])), 0)
        text = text[:-cut] + MASK if cut else text
    return _QUERY.sub(rf"\1?{MASK}", _USER_INFO.sub(f"{MASK}@", text))


def masked_in(data: Any, secrets: list[str], is_free_text: bool = False) -> Any:
    """Return JSON data with its free text masked. The names of files and tests must still lead to them."""
    if isinstance(data, dict):
        return {key: masked_in(value, secrets, key in _FREE_TEXT) for key, value in data.items()}
    if isinstance(data, list):
        return [masked_in(item, secrets, is_free_text) for item in data]
    return masked(data, secrets) if is_free_text and isinstance(data, str) else data


def secrets_in(env: Mapping[str, str], passed: Iterable[str]) -> list[str]:
    """Return the values of the variables that are passed on by name, and each URL's password and query's values."""
    values = [line for name in passed for line in env.get(name, "").splitlines()]
    values += [escaped for value in values if (escaped := repr(value)[1:-1]) != value]
    passwords = [password for value in env.values() for password in _PASSWORD.findall(value)]
    passwords += [found for value in env.values() if _QUERY.search(value) for found in _QUERY_VALUE.findall(value)]
    return [secret for secret in [*values, *passwords] if len(secret) >= _SHORTEST_SECRET]


def tokens_in(urls: Iterable[str]) -> list[str]:
    """Return the long parts of some private URLs' paths, where some package indexes put a token."""
    return [part for url in urls for part in urlsplit(url).path.split("/") if len(part) >= _SHORTEST_TOKEN_IN_A_PATH]
