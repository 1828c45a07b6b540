"""Words what only a GPU run shows: whether the kernel or its launch moved, and which kernels were run."""

from collections import defaultdict
from collections.abc import Iterator

from buildmatrix.binary.names import brief
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta, Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.kernel_use import KernelUse
from buildmatrix.report import phrases
from buildmatrix.report.phrases import Finding, Weight
from buildmatrix.report.render.document import code, listing


def kernel_or_launch(pair: Pair, delta: Delta) -> str:
    """Return the sentence that holds a change in one of a call's two times against the other, if both are known."""
    runtime, device = pair.delta("runtime", delta.name), pair.delta("device_time", delta.name)
    if not (runtime and device and runtime.ratio and device.ratio):
        return ""
    if delta.metric == "device_time":
        hidden = ", since its launch takes longer" if _number(runtime.head) > _number(device.head) else ""
        caller = f" A caller waits as long as before{hidden}." if runtime.verdict is Verdict.SAME else ""
        return f" That is the kernel, not its launch.{caller}"
    figures = f"{phrases.change(device)} ({phrases.before_and_after(device)})"
    if device.verdict is runtime.verdict:
        return f" The kernel moved: device time is {figures}."
    if device.verdict is Verdict.INCONCLUSIVE:
        return f" Whether the kernel or its launch moved is undecided: device time reads {figures}."
    return f" The launch overhead changed, not the kernel: device time is {figures}."


def _number(value: float | str | None) -> float:
    return float(value or 0)


def changed_kernels(comparison: Comparison, pair: Pair, test: str) -> str:
    """Return the sentence that names the changed kernels which a benchmark runs, if it is known to run any."""
    names = KernelUse(comparison.run, comparison.measurements, pair).changed_in(test)
    return f" It runs {_kernels(names)}, which changed." if names else ""


def _kernels(names: list[str]) -> str:
    return listing([code(brief(name)) for name in names])


def gpu_findings(comparison: Comparison, names: phrases.TestNames) -> Iterator[Finding]:
    """Yield the changed kernels that were not timed, and what could not be measured or seen on the GPU."""
    run, seen = comparison.run, comparison.measurements
    never_run = defaultdict(list)
    for pair in comparison.pairs:
        if kernels := KernelUse(run, seen, pair).never_run():
            never_run[_kernels(kernels)].append(pair)
    for listed, pairs in never_run.items():
        where = phrases.who(comparison, pairs)
        yield Finding(Weight.WARNING, f"No benchmark runs {listed}, which changed in {where}, so that was not timed.")

    gaps: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)  # each is a set that keeps its order
    for process in run.processes:
        for test, cell in process.cells.items():
            if cell.no_device_time and not cell.reference and not seen.readings(process.variant, test, "device_time"):
                gaps["The device time of {} was not measured", cell.no_device_time][test] = None
    for key, survey in run.surveys.items():
        for test, surveyed in survey.tests.items():
            if surveyed.note and any(cell.uses_gpu for cell in seen.cells(key, test)):
                gaps["The kernels of {} were not recorded", surveyed.note][test] = None
    for (what, why), tests in gaps.items():
        yield Finding(Weight.FACT, f"{what.format(listing([code(names(test)) for test in tests]))}: {why}.")
