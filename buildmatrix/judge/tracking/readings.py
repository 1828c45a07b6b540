"""Boils a night's comparison down to what a history keeps of each variant."""

from collections.abc import Iterator

from buildmatrix.binary.coverage import cover_of, gpus_to_watch
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import TOTAL, Delta
from buildmatrix.judge.search.regressions import pair_of
from buildmatrix.judge.variants.cells import describe_problem
from buildmatrix.judge.variants.outcomes import Outcome
from buildmatrix.metrics import CALL_TIMES
from buildmatrix.results.nights import Change, Reading, TrackedVariant

_DIGITS = 5  # more would be noise, and would make every record longer


def tracked_variant(comparison: Comparison, outcome: Outcome, was: str | None, locks: dict[str, str]) -> TrackedVariant:
    """Return the record of one of head's variants."""
    variant, build = outcome.entry.id, outcome.good_build
    record = TrackedVariant(
        id=variant, was=was, status=outcome.status, reason=outcome.reason, has_failed=outcome in comparison.failures
    )
    if build is None:
        return record
    pair = pair_of(comparison, variant)
    record.tools, record.locks = build.tools, locks
    record.size, record.size_parts = build.binary.size, build.binary.parts
    record.is_over_max_size = any(delta.max_size for delta in comparison.violations if delta.variant == variant)
    if build.binary.targets or (pair and pair.of("coverage")):
        gpus = comparison.run.manifest.gpus or gpus_to_watch([build.binary])
        record.cover = {gpu: cover_of(build.binary, gpu).level for gpu in gpus}
    record.runs_as_reference = bool(pair and pair.runs_alike)

    deltas = {(delta.metric, delta.name): delta for delta in pair.deltas} if pair else {}
    if build.seconds:
        record.readings["build_time"] = {TOTAL: _reading(build.seconds, deltas.get(("build_time", TOTAL)))}
    key, seen = outcome.entry.key, comparison.measurements
    for metric in CALL_TIMES if not record.has_failed else ():
        values = {test: seen.typical(key, test, metric) for test in seen.tests(key) if not seen.is_reference(key, test)}
        if found := {test: _reading(value, deltas.get((metric, test))) for test, value in values.items() if value}:
            record.readings[metric] = found
    return record


def tests_without_a_time(comparison: Comparison) -> Iterator[str]:
    """Yield a sentence for each test that failed or was skipped, in a commit that was measured alone."""
    for key in comparison.outcomes:
        for test, cell in comparison.measurements.problems(key).items():
            yield f"{test} has no result in {key}: {describe_problem(cell).rstrip('.')}."


def change_of(delta: Delta) -> Change:
    """Return a delta as a history keeps it."""
    return Change(**{name: getattr(delta, name) for name in Change.model_fields})


def _reading(value: float, delta: Delta | None) -> Reading:
    relative = (delta.ratio, delta.low, delta.high) if delta else (None, None, None)
    ratio, low, high = (number and _rounded(number) for number in relative)
    return Reading(_rounded(value), ratio, low, high)


def _rounded(number: float) -> float:
    return float(f"{number:.{_DIGITS}g}")
