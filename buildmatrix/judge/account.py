"""Accounts for every comparison that a gate or `compare` planned. Nothing else decides whether a pass is earned.

The list comes from the plan: for each pair its sizes, budgeted build costs and GPU cover, and each budgeted metric of
each benchmark. A comparison is checked only if a delta with a basis answers it. So a way to lose a result that nobody
has thought of leaves it unchecked.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from buildmatrix import metrics
from buildmatrix.judge.budgets import accepting, budget_for, with_a_budget
from buildmatrix.judge.delta import TOTAL, Basis, Delta, Reason, Verdict
from buildmatrix.judge.hazards.ruling import searches
from buildmatrix.judge.own_settings import unseen_comparisons
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.variants.cells import WHOLE_SUITE, CellIndex
from buildmatrix.metrics import METRICS
from buildmatrix.results.folder import Run

Subject = tuple[str, str]  # a metric and a name


@dataclass
class Account:
    """How the planned comparisons ended."""

    measured: int = 0
    identical: int = 0
    # Each has a reason. Where no delta answers a comparison, one without values stands for it.
    unchecked: list[Delta] = field(default_factory=list)
    has_unknown_tests: bool = False  # one of the unchecked stands for any number of them

    @property
    def checked(self) -> int:
        """Return the number of comparisons that were measured or proved identical."""
        return self.measured + self.identical

    @property
    def planned(self) -> int:
        """Return the number of all comparisons."""
        return self.checked + len(self.unchecked)

    @property
    def allows_a_pass(self) -> bool:
        """Return whether every comparison was checked, apart from those that --accept lets regress anyway."""
        return all(delta.accepted for delta in self.unchecked)


def account_for(run: Run, index: CellIndex, pairs: list[Pair], unpaired: list[Delta]) -> Account:
    """Return how each planned comparison ended. `unpaired` are the deltas of the variants that only one side has."""
    # A new variant has nothing to be compared with, so nothing was planned for it.
    answers = [delta for delta in unpaired if delta.reason is Reason.VARIANT_GONE]
    plan = _Plan(run, index)
    for pair in pairs:
        if not pair.base.status == pair.head.status == "unsupported":
            answers += _answers(pair, plan)
            answers += searches(pair.base.good_build, pair.head.good_build, run.manifest, pair.head.entry.id)
    working = {pair.head.entry.id for pair in pairs if pair.is_built}
    answers += unseen_comparisons(run.manifest, working)
    if not answers:
        variant = run.manifest.baseline or ""
        answers = [Delta(variant, "size", TOTAL, None, None, Verdict.NOT_MEASURED, reason=Reason.NOTHING_IN_COMMON)]
    account = Account()
    for delta in answers:
        if delta.basis is Basis.MEASURED:
            account.measured += 1
        elif delta.basis is Basis.IDENTICAL:
            account.identical += 1
        else:
            is_unknown = delta.metric == "runtime" and run.origin.has_test_ids and not index.is_test(delta.name)
            account.has_unknown_tests |= is_unknown
            accepted = _is_waived(run.manifest.accepted, delta, is_unknown)
            account.unchecked.append(delta._replace(reason=delta.reason or Reason.UNDECIDED, accepted=accepted))
    return account


def _is_waived(patterns: list[str], delta: Delta, stands_for_unknown_tests: bool) -> bool:
    if delta.reason is Reason.NOTHING_IN_COMMON:
        return False
    if stands_for_unknown_tests:
        # A pattern for one benchmark may match the name of its file, which holds others too.
        return delta.name in patterns or bool(accepting(patterns, delta._replace(name="")))
    return bool(accepting(patterns, delta))


def _answers(pair: Pair, plan: "_Plan") -> Iterator[Delta]:
    """Yield a delta for each of the pair's planned comparisons."""
    by_subject = {(delta.metric, delta.name): delta for delta in pair.deltas}
    for metric, name in plan.of(pair):
        restated = METRICS[metric].restates
        if delta := by_subject.get((metric, name)):
            yield delta
        elif restated and (restated, name) in by_subject:
            continue  # the other delta says it too, and is counted
        else:
            gap = Delta(pair.head.entry.id, metric, name, None, None, Verdict.NOT_MEASURED, reason=Reason.NOT_RECORDED)
            runtime = by_subject.get(("runtime", name))
            if plan.has_builds and not pair.is_built:
                yield gap._replace(reason=Reason.NO_BUILD)
            elif runtime and not runtime.has_both_sides:
                yield gap._replace(reason=runtime.reason, problem=runtime.problem, problem_side=runtime.problem_side)
            elif name == WHOLE_SUITE:
                yield gap._replace(reason=Reason.NOT_RUN)
            elif metric == "device_time":
                yield gap._replace(reason=Reason.DEVICE_TIME_LOST)
            else:
                yield gap


class _Plan:
    """Lists what was to be compared for a pair, whatever became of it."""

    def __init__(self, run: Run, index: CellIndex) -> None:
        self.has_builds = run.origin.has_builds
        self._run = run
        self._manifest = run.manifest
        self._index = index
        self._metrics = with_a_budget(run.manifest.budgets, [*run.origin.metrics, "answer"])
        self._variants_with_lists = {process.variant for process in run.processes if process.collected}

    def of(self, pair: Pair) -> Iterator[Subject]:
        """Yield the metric and the name of each comparison."""
        if self.has_builds:
            yield from self._of_builds(pair)
        if pair.runs_alike:
            yield from ((delta.metric, delta.name) for delta in pair.deltas if delta.metric in self._metrics)
            return
        base, head = pair.base.entry.key, pair.head.entry.key
        tests = self._index.tests_to_compare(base, head) if self.has_builds else self._index.known_tests(base, head)
        if self._manifest.kind == "compare":
            # Two runs need not share a suite, and a name that is new has nothing to be compared with.
            added = {delta.name for delta in pair.deltas if delta.verdict is Verdict.ADDED}
            tests = [test for test in tests if test not in added]
        for test in tests:
            for metric in self._metrics:
                is_budgeted = budget_for(self._manifest.budgets, metric, test, pair.head.entry.id) is not None
                if is_budgeted and self._applies(metric, base, head, test):
                    yield metric, test
        if self._manifest.has_suite and WHOLE_SUITE not in tests and not self._knows_every_test(base, head, tests):
            yield "runtime", WHOLE_SUITE

    def _of_builds(self, pair: Pair) -> Iterator[Subject]:
        builds = [build for build in (pair.base.good_build, pair.head.good_build) if build]
        yield "size", TOTAL
        yield from (("size", delta.name) for delta in pair.of("size") if delta.name != TOTAL)
        for metric in metrics.build_costs():
            # Two files that were built elsewhere have no costs.
            has_cost = self._manifest.kind == "gate" or any(build.seconds or build.spent for build in builds)
            if has_cost and budget_for(self._manifest.budgets, metric, TOTAL, pair.head.entry.id) is not None:
                yield metric, TOTAL
        judged = [delta.name for delta in pair.of("coverage")]
        yield from (("coverage", gpu) for gpu in judged)
        if not pair.is_built and (pair.base.entry.targets or any(build.binary.kernels_by_targets for build in builds)):
            yield from (("coverage", gpu) for gpu in self._manifest.gpus or [TOTAL] if gpu not in judged)

    def _applies(self, metric: str, base: str, head: str, test: str) -> bool:
        """Return whether a test should have the metric."""
        origin = self._run.origin
        if metric == origin.metric_by_name.get(test, "runtime"):
            return True
        if metric == "device_time":
            # Not every call allows it. A lone process that read one, where the others found none, is wrong.
            on_base = [cell for cell in self._index.cells(base, test) if cell.runtime is not None]
            return 2 * sum(cell.device_time is not None for cell in on_base) > len(on_base)
        cells = self._index.cells(base, test) + self._index.cells(head, test)
        if any(getattr(cell, metric) is not None for cell in cells):
            return True
        if origin.holds_only_results or not self._index.is_test(test):
            return False
        timed = [cell for cell in cells if cell.runtime is not None]
        is_host_benchmark = bool(timed) and not any(cell.uses_gpu for cell in timed)
        return not (metric == "gpu_memory" and is_host_benchmark)

    def _knows_every_test(self, base: str, head: str, tests: list[str]) -> bool:
        """Return whether the records name all the tests of a pair. Only a variant's first process is sure to."""
        index = self._index
        if not (tests or (index.has_tests(base) and index.has_tests(head))):
            return False
        return bool(self._variants_with_lists & {base, head}) or self._manifest.kind != "gate"
