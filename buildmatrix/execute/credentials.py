"""Keeps credentials out of messages, logs and records."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

_SHORTEST_TOKEN = 12
_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(https?://[^\s?]+)\?\S+")


def redact(text: str, private_urls: Iterable[str] = ()) -> str:
    """Return the text with the passwords and queries of its URLs masked.

    Some indexes put a token in the path, so the long segments of a private URL's path are masked too.
    """
    for url in private_urls:
        for segment in urlsplit(url).path.split("/"):
            if len(segment) >= _SHORTEST_TOKEN:
                text = text.replace(segment, "****")
    return _QUERY.sub(r"\1?****", _USER_INFO.sub("****@", text))
