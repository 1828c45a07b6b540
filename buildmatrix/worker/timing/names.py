"""Names each test by what it is, so that it has one name on both sides and in every process."""

import os
import re
import tempfile
from collections import Counter

from ..secrets import masked, secrets_in
from .isolation.launch import Launch
from .isolation.user_folders import TEMPORARY_FOLDER, USER_FOLDER

# As in libwork-1.2.so, work-1.2-py3-none-any.whl and libwork.so.1.2.
_VERSION = re.compile(r"^([\w+]+(?:-[A-Za-z]\w*)*-|.*\.so\.)\d+(?:\.\d+)*(?=$|[.-])")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,}")  # as in an object's default repr


class Names:
    """Turns pytest's ids into names: paths from the suite's folder, with nothing that is peculiar to one process."""

    def __init__(self, launch: Launch) -> None:
        folder = os.path.relpath(launch.folder, launch.rootdir)
        self._prefix = "" if folder == "." else f"{folder}/"
        places = {
            os.path.join(os.path.dirname(launch.root), USER_FOLDER): "$HOME",
            os.path.join(os.path.dirname(launch.root), TEMPORARY_FOLDER): "$TMPDIR",
            launch.root: "$PROJECT",
            launch.source: "$BUILDMATRIX_ARTIFACTS",
            launch.built_source: "$BUILDMATRIX_ARTIFACTS",
        }
        self._places = {form: word for path, word in places.items() for form in _spellings(path)}
        self._secrets = secrets_in(os.environ, launch.passed)
        self._versions = _without_versions(launch.artifacts)

    def of_file(self, node_id: str) -> str:
        """Return the name of a file, folder or class. The suite's folder, and any above it, is "."."""
        if not node_id.startswith(self._prefix):
            return "."
        return node_id.removeprefix(self._prefix) or "."

    def of_tests(self, node_ids: list[str]) -> list[str]:
        """Return the names of these tests. Those that would be alike are numbered in order, from the second."""
        places = self._places | _temporary_files("\n".join(node_ids))
        seen: Counter[str] = Counter()
        names = []
        for node_id in node_ids:
            name = self.of_file(node_id)
            for path in sorted(places, key=len, reverse=True):
                name = name.replace(path, places[path])
            for artifact, plain in self._versions.items():
                name = re.sub(rf"(?<=[\[/-]){re.escape(artifact)}(?=[\]-])", plain, name)
            name = masked(_ADDRESS.sub(" at ADDRESS", name), self._secrets)
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
        return names


def _spellings(path: str) -> set[str]:
    """Return a path as it is, and as pytest escapes text and bytes in an id."""
    return {path, path.encode("unicode_escape").decode(), os.fsencode(path).decode("ascii", "backslashreplace")}


def _temporary_files(ids: str) -> dict[str, str]:
    """Return the paths directly in the temporary folder, where the ids mention it, each with what stands for it."""
    folder = tempfile.gettempdir()
    if not any(form in ids for form in _spellings(folder)):
        return {}
    forms = (form for name in os.listdir(folder) for form in _spellings(os.path.join(folder, name)))
    return {form: "$TEMPORARY" for form in forms if re.search(rf"{re.escape(form)}[/\]-]", ids)}


def _without_versions(artifacts: list[str]) -> dict[str, str]:
    """Return each artifact's file name that has a version, without it, unless only that tells it from another."""
    names = {os.path.basename(artifact) for artifact in artifacts}
    plain = {name: _VERSION.sub(r"\1VERSION", name) for name in names}
    uses = Counter(plain.values())
    return {name: without for name, without in plain.items() if without != name and uses[without] == 1}
