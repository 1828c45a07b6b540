"""Opens a result file, and tells its format by its content."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from buildmatrix.decoding import decode
from buildmatrix.errors import InputError
from buildmatrix.results.formats import google_benchmark, junit, nvbench, pytest_benchmark, torchbench
from buildmatrix.results.formats.sheet import FormatError, Sheet, cell_of, folded, machine_named

_MIB = 2**20
MAX_BYTES = 512 * _MIB
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh")  # gzip, zstd, xz and bzip2
_PADDING = "\0\x1a \t\r\n"  # NUL, Ctrl-Z and white space
_MOST_ERROR_CHARACTERS = 120
_UNKNOWN = (
    "it is of no known format. Name a library, a wheel, a run folder, JUnit XML, "
    "or the JSON of pytest-benchmark, Google Benchmark, NVBench or TorchBench."
)
_AGAIN = "Run the benchmarks again, or fetch it again."
# A redirected standard output may have a program's own lines around the document, whose byte order mark then
# stands in the middle of the text.
_START = re.compile(r'^[ \t\ufeff]*(\{\s*(?:"|\}|\Z)|<\?xml|<!DOCTYPE|<!--|<(?:\w+:)?testsuite)', re.MULTILINE)
# As C's printf spells them.
_NOT_A_NUMBER = re.compile(r'(?<=":)\s*(?:-NaN|-?nan(?:\(ind\))?|-?inf)(?=\s*[,}])')


def read_sheet(path: Path, takes_plain_seconds: bool = False) -> Sheet:
    """Return the results in a file of any known format. Raises InputError, naming the file and the fix.

    With `takes_plain_seconds`, any other JSON object is read as names and their seconds.
    """
    try:
        sheet = _recognise(_text_of(path), takes_plain_seconds)
        if not sheet.cells:
            raise FormatError(f"it is a {sheet.format} file with no results. Check that anything ran.")
    except FormatError as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
    return sheet


def _text_of(path: Path) -> str:
    with path.open("rb") as file:
        # A pipe has no size to ask for.
        raw = b"" if path.stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
    if max(len(raw), path.stat().st_size) > MAX_BYTES:
        raise FormatError(f"it is past the limit of {MAX_BYTES // _MIB} MiB. Split it, or save it without raw samples.")
    if raw.startswith(_COMPRESSED):
        raise FormatError("it is compressed. Unpack it first.")
    if text := decode(raw).strip(_PADDING):
        return text
    raise FormatError(f"it is empty, as when a run is stopped early. {_AGAIN}")


def _recognise(text: str, takes_plain_seconds: bool) -> Sheet:
    if text.startswith("<"):
        return junit.read(text)
    start = _START.search(text)
    if start and start[1].startswith("<"):
        return junit.read(text[start.start(1) :])
    if not start or re.match(r'\[\s*[{"\]]', text):
        raise FormatError(_UNKNOWN)
    data = _parse_json(text, 0 if text.startswith("{") else start.start(1))
    is_plain = takes_plain_seconds and not any(isinstance(value, dict | list) for value in data.values())
    read = _read_plain_seconds if is_plain else _reader_of(data)
    try:
        return read(data)
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"a result has no {error}" if isinstance(error, KeyError) else "a field has the wrong type"
        raise FormatError(f"{fault}. Write the file again with the tool that made it.") from None


def _read_plain_seconds(data: dict[str, Any]) -> Sheet:
    return Sheet("JSON", folded((name, cell_of(seconds)) for name, seconds in data.items()), machine_named())


def _without_samples(found: dict[str, Any]) -> dict[str, Any]:
    """Return a JSON object without pytest-benchmark's raw samples, which can be nearly all of a file."""
    if "median" in found and isinstance(found.get("data"), list):
        found.pop("data", None)
    return found


def _parse_json(text: str, start: int) -> dict[str, Any]:
    decoder = json.JSONDecoder(object_hook=_without_samples, strict=False)
    try:
        try:
            data, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError:
            text = _NOT_A_NUMBER.sub(" NaN", text)
            data, end = decoder.raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the JSON is cut or damaged ({str(error)[:_MOST_ERROR_CHARACTERS]}). {_AGAIN}") from None
    if re.match(r"\s*[,}\]]", text[end:]):
        raise FormatError(f"the JSON is damaged: there is more after its end. {_AGAIN}")
    if _START.search(text[end:]):
        raise FormatError("it holds several JSON documents. Save each in a file of its own, and name their folder.")
    return dict(data)


def _reader_of(data: dict[str, Any]) -> Callable[[dict[str, Any]], Sheet]:
    rows = data.get("benchmarks")
    if isinstance(rows, list):
        first = rows[0] if rows and isinstance(rows[0], dict) else {}
        if "states" in first or "devices" in data:
            return nvbench.read
        if "stats" in first or "machine_info" in data:
            return pytest_benchmark.read
        if "real_time" in first or "context" in data:
            return google_benchmark.read
    if isinstance(data.get("metrics"), dict) and ("environ" in data or "name" in data):
        return torchbench.read
    raise FormatError(_UNKNOWN)
