"""Words on which versions of torch a binary loads, and which of its device code was not read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from buildmatrix.binary.facts import Binary
from buildmatrix.binary.names import brief, demangle
from buildmatrix.binary.torch_fit import minimum_torch, missing_on, required_torch, uses_torch
from buildmatrix.report.phrases import Finding, Weight, capitalised, side_label
from buildmatrix.report.render.document import code, listing

if TYPE_CHECKING:  # `inspect` does not wait for the comparator
    from buildmatrix.judge.comparison import Comparison

_NAME_WIDTH = 70


def versions_tried(binary: Binary) -> list[str]:
    """Return the versions of torch that a binary's files were held against."""
    return list(dict.fromkeys(version for file in binary.each_file for version in file.torch))


def torch_json(binary: Binary, versions: list[str]) -> dict[str, Any]:
    """Return the keys on torch that the JSON has for a file, a wheel or a build."""
    missing = {version: missing_on(binary, version) for version in versions}
    return {
        "torch": {
            version: {"loads": not names, "missing": list(map(demangle, names))} for version, names in missing.items()
        },
        "minimum_torch": minimum_torch(binary),
    }


def _where_it_loads(binary: Binary) -> str:
    """Return the form "loads on torch A, and not on B, which lacks S"."""
    versions = versions_tried(binary)
    good = [version for version in versions if not missing_on(binary, version)]
    parts = [f"loads on torch {listing(good, 8)}"] if good else []
    fits = [file.torch[version] for file in binary.each_file for version in good if version in file.torch]
    if borrowed := sorted({name for fit in fits for name in fit.from_the_machine}):
        parts[0] += f" (on some only with this machine's {listing(list(map(code, borrowed)))})"
    alike = defaultdict(list)
    for version in (version for version in versions if version not in good):
        files = tuple(file.name for file in binary.files if version in file.torch and file.torch[version].missing)
        alike[files, tuple(missing_on(binary, version))].append(version)
    for (files, names), bad in alike.items():
        who = f" for {listing(list(map(code, files)), 3)}" if files else ""
        lacks = listing([code(brief(name, _NAME_WIDTH)) for name in names], 3)
        parts.append(
            f"does not load on torch {listing(bad, 8)}, which {'lacks' if len(bad) == 1 else 'lack'} {lacks}{who}"
        )
    return "; it ".join(parts)


def loading_sentences(binary: Binary, versions: list[str]) -> Iterator[str]:
    """Yield what `inspect` says of torch, and of device code that it cannot read."""
    if binary.unread:
        yield f"It has {_unread(binary)}."
    if not any(uses_torch(file, binary.each_file) for file in binary.each_file):
        yield from ["It takes nothing from torch's libraries, so their version does not matter to it."] * bool(versions)
        return
    admitted = required_torch(binary)
    required = "" if admitted is None else f" It requires {code(f'torch{admitted}')}."
    if minimum := minimum_torch(binary):
        yield f"It keeps to torch's stable ABI, and needs torch {minimum} or newer.{required}"
    elif not versions:
        yield f"It uses torch symbols outside the known stable ABI. Check versions with --torch.{required}"
    if versions:
        yield f"It {_where_it_loads(binary)}."


def _unread(binary: Binary) -> str:
    files = [code(file.name) for file in binary.files if file.unread]
    where = f", in {listing(files, 3)}" if files else ""
    return f"unread device code ({listing(binary.unread)}){where}: which GPUs run that is not measured"


def torch_findings(comparison: Comparison) -> Iterator[Finding]:
    """Yield where each build loads. Those with the same answer are told together."""
    alike = defaultdict(list)
    for outcome in comparison.outcomes.values():
        if (build := outcome.good_build) and versions_tried(build.binary):
            alike[_where_it_loads(build.binary)].append(side_label(comparison, outcome))
    for text, labels in alike.items():
        who = labels[0] if len(labels) == 1 else f"each of {listing(labels)}"
        yield Finding(Weight.WARNING if "does not" in text else Weight.FACT, capitalised(f"{who} {text}."))
    for pair in comparison.pairs:
        old, new = (side.good_build and minimum_torch(side.good_build.binary) for side in (pair.base, pair.head))
        if old and pair.head.good_build and old != new:
            now = f"needs torch {new}" if new else "no longer keeps to torch's stable ABI"
            yield Finding(Weight.WARNING, f"{code(pair.head.entry.label)} {now}, where the base needed {old} or newer.")


def unread_findings(comparison: Comparison) -> Iterator[Finding]:
    """Yield a finding for the builds that have device code which was not read."""
    alike = defaultdict(list)
    for outcome in comparison.outcomes.values():
        if (build := outcome.good_build) and build.binary.unread:
            alike[_unread(build.binary)].append(side_label(comparison, outcome))
    for text, labels in alike.items():
        yield Finding(Weight.WARNING, f"{listing(labels)} {'has' if len(labels) == 1 else 'have'} {text}.")
