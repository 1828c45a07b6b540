"""Text from several files, in which whatever is found comes with its file and line."""

import re
from collections.abc import Iterator


class CitedText(dict[str, str]):
    """The text of each file, by its name. Lines that do not count are empty, so the others keep their numbers."""

    @property
    def text(self) -> str:
        """Return all the files as one text."""
        return "\n".join(self.values())

    def find(self, pattern: str | re.Pattern[str]) -> Iterator[tuple[re.Match[str], str]]:
        """Yield each match with its place, which is "file:line"."""
        for name, text in self.items():
            line, counted = 1, 0
            for match in re.finditer(pattern, text):
                line, counted = line + text.count("\n", counted, match.start()), match.start()
                yield match, f"{name}:{line}"

    def place_of(self, pattern: str | re.Pattern[str]) -> str:
        """Return the place of the first match, or "" if there is none."""
        return next((place for _, place in self.find(pattern)), "")


def blank(text: str) -> str:
    """Return only the line breaks of a text."""
    return "\n" * text.count("\n")
