"""The deltas of size: a build's total, and each of its artifacts."""

from pathlib import PurePosixPath

from buildmatrix.binary.facts import Binary
from buildmatrix.binary.nvidia.spans import OTHER
from buildmatrix.judge.artifacts import Match, match_artifacts
from buildmatrix.judge.budgets import accepting, has_own_budget, threshold_for
from buildmatrix.judge.delta import TOTAL, Basis, Delta, Reason, Verdict, verdict_beyond
from buildmatrix.metrics import METRICS
from buildmatrix.results.records import Budget, Build, Manifest

_SIZE = METRICS["size"]
_PAGE = 4096
_LARGEST_FLOOR = 0.5  # as a share of the base's size, so that a tiny file cannot multiply under the floor


def size_deltas(base: Build | None, head: Build | None, budgets: list[Budget], variant: str) -> list[Delta]:
    """Return the delta of the total size and, where a side has several artifacts, that of each.

    The total of a lone artifact answers to that artifact's name. Without both builds the sizes get no verdict, but
    can still be held to `max_size`.
    """
    old, new = base.artifacts if base else [], head.artifacts if head else []
    matches = match_artifacts(old, new)
    if base and head:
        matches = [match for match in matches if not _is_new_part_of_another(match, head)]
        new = [match.head for match in matches if match.head]
    before, after = (sum(file.size for file in files) if files else None for files in (old, new))
    total = Delta(variant, "size", TOTAL, before, after, Verdict.NOT_MEASURED)
    each = []
    is_another_kind = len(matches) > 1 and len({file.is_program for file in old + new}) > 1
    if len(old) > 1 or len(new) > 1 or is_another_kind:
        each = [_unjudged(match, variant) for match in matches]
    else:
        total = total._replace(aliases=[name for match in matches for name in match.aliases])
    if not (base and head and old and new):
        reason = Reason.NOT_RECORDED if base and head else Reason.NO_BUILD
        return [delta._replace(reason=reason) for delta in (total, *each)]
    floors = {match.name: _floor(match.base, match.head) for match in matches}
    each = [_judged(delta, budgets, floors[delta.name]) for delta in each]
    total = _judged(total, budgets, max(_floor(base.binary, head.binary), _floor_of_sum(each)))
    if len(old) == len(new) == 1:
        matches = [Match(TOTAL, old[0], new[0])]  # whatever their names
    lost = [_judged(_unjudged(member, variant), budgets, 0) for match in matches for member in _lost_members(match)]
    return [total, *each, *lost]


def _is_new_part_of_another(match: Match, head: Build) -> bool:
    """Return whether an artifact is a new static library that the build links into another, which counts it already."""
    if match.base or not match.name.endswith(".a") or all(file.name.endswith(".a") for file in head.artifacts):
        return False
    name = PurePosixPath(match.name).name
    spellings = {name, f"-l{name.removeprefix('lib').removesuffix('.a')}"}
    return any(PurePosixPath(word).name in spellings for command in head.commands for word in command.arguments)


def _lost_members(wheel: Match) -> list[Match]:
    """Return the libraries and programs that only the base's wheel has, less those that auditwheel copied in."""
    if not (wheel.base and wheel.head) or wheel.base.native_files is None or wheel.head.native_files is None:
        return []
    old, new = (
        [Binary(name, size) for name, size in files.items() if not name.partition("/")[0].endswith(".libs")]
        for files in (wheel.base.native_files, wheel.head.native_files)
    )
    return [member for member in match_artifacts(old, new) if member.head is None]


def _unjudged(match: Match, variant: str) -> Delta:
    before, after = (side.size if side else None for side in (match.base, match.head))
    return Delta(variant, "size", match.name, before, after, Verdict.NOT_MEASURED, aliases=match.aliases)


def _growth(delta: Delta) -> float:
    return float(delta.head or 0) - float(delta.base or 0)


def _floor(base: Binary | None, head: Binary | None) -> float:
    """Return the bytes that do not count: a small function, and the page of padding that it may bring with it."""
    if not (base and head):
        return 0
    padding = head.parts.get(OTHER, 0) - base.parts.get(OTHER, 0)
    moves_with_the_size = (padding > 0) == (head.size > base.size)
    return _SIZE.floor + (min(abs(padding), _PAGE) if moves_with_the_size else 0)


def _floor_of_sum(artifacts: list[Delta]) -> float:
    """Return the floor of some artifacts together. One edited header can push each of them over a page."""
    return _SIZE.floor + sum(abs(_growth(delta)) for delta in artifacts if delta.reason is Reason.UNDER_FLOOR)


def _margin(size: float, threshold: float, floor: float) -> float:
    """Return the bytes by which a size may move. A budget that is tighter than the default is meant to the byte."""
    if threshold < _SIZE.notable:
        return size * threshold
    return max(size * threshold, min(floor, size * _LARGEST_FLOOR))


def has_outgrown(old: Binary, new: Binary, budget: float) -> bool:
    """Return whether a file grew by more than a budget, and by enough bytes to count."""
    return new.size - old.size > _margin(old.size, budget, _floor(old, new))


def _judged(delta: Delta, budgets: list[Budget], floor: float) -> Delta:
    if not delta.has_both_sides:
        return delta._replace(verdict=Verdict.ADDED if delta.base is None else Verdict.MISSING, basis=Basis.MEASURED)
    before, growth = float(delta.base or 0), _growth(delta)
    threshold = threshold_for(budgets, "size", delta.name, delta.variant, delta.aliases)
    verdict = verdict_beyond(growth, _margin(before, threshold, floor))
    notable = min(threshold, _SIZE.notable)
    is_under_floor = verdict is Verdict.SAME and before * notable < abs(growth) <= _margin(before, notable, floor)
    return delta._replace(
        verdict=verdict,
        ratio=float(delta.head or 0) / before if before else None,
        basis=Basis.MEASURED,
        reason=Reason.UNDER_FLOOR if is_under_floor else None,
    )


def with_total_excused(deltas: list[Delta], manifest: Manifest) -> list[Delta]:
    """Return a pair's budgeted deltas, such that growth which is allowed to an artifact does not fail the total."""
    sizes = [delta for delta in deltas if delta.metric == "size"]
    if len(sizes) <= 1:
        return deltas
    total, *artifacts = sizes
    is_exact = total.max_size is not None or has_own_budget(manifest.budgets, total)
    if not total.over_budget or total.accepted or is_exact:
        return deltas
    accepted = [delta for delta in artifacts if accepting(manifest.accepted, delta)]
    overridden = [
        delta
        for delta in artifacts
        if delta.has_both_sides and not delta.over_budget and has_own_budget(manifest.budgets, delta)
    ]
    others = [delta for delta in artifacts if delta not in accepted and delta not in overridden]
    size_of_others = sum(float(delta.base or 0) for delta in others)
    margin = _margin(size_of_others, total.budget or 0, _floor_of_sum(others))
    if len(others) == len(artifacts) or sum(map(_growth, others)) > margin:
        return deltas
    excused = total._replace(accepted=True) if accepted else total._replace(over_budget=False)
    return [excused if delta is total else delta for delta in deltas]
