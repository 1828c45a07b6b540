"""JUnit XML, as pytest, CTest, GoogleTest and the Java tools write it."""

import re
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from buildmatrix.results.formats.sheet import (
    MAX_REASON_CHARACTERS,
    FormatError,
    Sheet,
    failed,
    folded,
    machine_named,
    number,
)
from buildmatrix.results.records import Cell

NAME = "JUnit"
_MOST_TAG_CHARACTERS = 40
# Captured output brings terminal colours, which XML forbids even as references.
_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(?:0*(?:[0-8]|1[124-9]|2\d|3[01])|x0*(?:[0-8bcefBCEF]|1\w));")


def read(text: str) -> Sheet:
    """Return the time and the outcome of each test case, by its class and name."""
    root = _parse(text)
    if _tag(root) not in ("testsuites", "testsuite"):
        tag = _tag(root)[:_MOST_TAG_CHARACTERS]
        raise FormatError(f"it is XML, but not JUnit's: its root is {tag}. Ask the runner for JUnit XML.")
    suites = [element for element in root.iter() if _tag(element) in ("testsuites", "testsuite")]
    cases = [(suite, case) for suite in suites for case in suite if _tag(case) == "testcase"]
    # "1,234" is a thousand seconds among times that have a point, and one second in a locale that has none.
    comma = "" if any("." in case.get("time", "") for _, case in cases) else "."
    hosts = sorted({suite.get("hostname", "") for suite in suites} - {""})
    cells = folded((_name(suite, case), _cell(case, comma)) for suite, case in cases)
    return Sheet(NAME, cells, machine_named(", ".join(hosts)))


def _parse(text: str) -> Element:
    try:
        # The text is decoded already, and its declaration may no longer be true.
        return fromstring(_FORBIDDEN.sub("", re.sub(r"\A<\?xml[^>]*>", "", text)))
    except DefusedXmlException:
        raise FormatError("it declares XML entities, which are never expanded. Remove its DOCTYPE.") from None
    except ParseError as error:
        raise FormatError(f"the XML is cut or damaged ({error}). Run the tests again, or fetch it again.") from None


def _tag(element: Element) -> str:
    """Return an element's tag without its namespace."""
    return element.tag.rpartition("}")[2]


def _name(suite: Element, case: Element) -> str | None:
    owner = case.get("classname") or case.get("class") or suite.get("name")
    name = case.get("name")
    return f"{owner}::{name}" if owner and name else name or case.get("classname")


def _cell(case: Element, comma: str) -> Cell:
    """Return one test case's result. `comma` is what a comma in its time is replaced with."""
    written = case.get("time", "").strip()
    seconds = number(written.replace(",", comma).removesuffix("s"))
    cell = Cell("ok", runtime=seconds) if seconds is not None or not written else failed(f"its time is {written}")
    if case.get("status") in ("notrun", "disabled", "skipped"):
        cell = Cell("skipped", "skipped")
    for child in case:
        if _tag(child) in ("failure", "error"):
            cell = failed(child.get("message") or _tag(child))
            break
        if _tag(child) == "skipped":
            cell = Cell("skipped", (child.get("message") or "skipped")[:MAX_REASON_CHARACTERS])
    cell.duration = seconds or 0
    return cell
