"""Reads the pip requirements that name a file or a folder of this machine."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

_ARCHIVES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_PARTS = re.compile(
    r"(?:(?P<name>[A-Za-z0-9][\w.-]*)\s*(?P<named_extras>\[[^\]]*\])?\s*@\s*)?"
    r"(?P<place>.+?)(?P<extras>\[[^\]/]*\])?\s*(?:;\s*(?P<marker>.*))?"
)


@dataclass(frozen=True)
class LocalRequirement:
    """A requirement such as `./dep[fast]`, `dist/dep-1.tar.gz` or `dep @ file:../dep`."""

    path: str  # as it was typed, so perhaps relative to the recipe
    name: str = ""
    extras: str = ""  # with their brackets
    fragment: str = ""  # of a file: address, such as subdirectory=python
    marker: str = ""

    def at(self, path: Path) -> str:
        """Return the requirement as pip reads it, for a copy at this absolute path."""
        address = f"{path.as_uri()}#{self.fragment}" if self.fragment else path.as_uri()
        if self.name:
            text = f"{self.name}{self.extras} @ {address}"
        elif self.fragment:
            text = address
        else:
            text = f"{path}{self.extras}"
        return f"{text} ; {self.marker}" if self.marker else text


def local_requirement(text: str) -> LocalRequirement | None:
    """Return the parts of a requirement, or None if it is to be had from an index or another machine."""
    parts = _PARTS.fullmatch(text)
    if parts is None:
        return None
    place, extras = parts["place"], parts["named_extras"] or parts["extras"] or ""
    requirement = LocalRequirement(place, parts["name"] or "", extras, marker=parts["marker"] or "")
    if place.startswith("file:"):
        address = urlsplit(place)
        host = "" if address.netloc == "localhost" else address.netloc
        return replace(requirement, path=unquote(host + address.path), fragment=address.fragment)
    if "://" in place:
        return None
    is_path = "/" in place or place.startswith(".") or place.endswith(_ARCHIVES)
    return requirement if is_path else None


def is_direct(text: str) -> bool:
    """Tell whether a pip requirement is named by a URL or a path, and so is not to be found in an index."""
    return "://" in text or local_requirement(text) is not None
