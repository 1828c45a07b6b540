"""What about the machines makes a run's timings less trustworthy."""

from collections import Counter

from buildmatrix.judge.variants.cells import CellIndex
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Cell, Machine

_CLOCK_SPREAD = 0.05
_MOST_NAMED = 3


def machine_of(run: Run, key: str) -> Machine | None:
    """Return the machine that timed a variant, or else the one that built it."""
    build = run.builds.get(key)
    return next(
        (process.machine for process in run.processes if process.variant == key), build.machine if build else None
    )


def hardware_of(machine: Machine) -> tuple[str, int, str]:
    """Return the CPU, its number of cores and the GPU. What is unknown is empty or 0."""
    return machine.cpu, machine.cores, machine.gpu.name if machine.gpu else ""


def describe_machine(machine: Machine) -> str:
    """Return what is known of the machine's hardware, in words."""
    cpu, cores, gpu = hardware_of(machine)
    return ", ".join(filter(None, [cpu, f"{cores} cores" if cores else "", gpu]))


def _file_machines(run: Run) -> list[list[Machine]]:
    return [[p.machine for p in run.processes if p.variant == key] for key in run.manifest.pairs[0]]


def are_different_machines(run: Run, base: str, head: str) -> bool:
    """Return whether two variants were timed on machines whose times do not compare."""
    # The two sides of a run or a gate take turns in the same blocks, wherever it was resumed.
    if run.manifest.kind != "compare":
        return False
    if not run.origin.identifies_hosts:
        # A host's name alone proves little: every container and CI job has a new one.
        old_facts, new_facts = (zip(*map(hardware_of, side), strict=True) for side in _file_machines(run))
        known = [({*filter(None, a)}, {*filter(None, b)}) for a, b in zip(old_facts, new_facts, strict=True)]
        return any(a and b and a != b for a, b in known)
    old, new = machine_of(run, base), machine_of(run, head)
    return bool(old and new and (old.identity, *hardware_of(old)) != (new.identity, *hardware_of(new)))


def result_file_warnings(run: Run, has_single_values: bool) -> list[str]:
    """Return what makes a comparison of other tools' result files less trustworthy."""
    warnings = []
    sides = _file_machines(run)
    are_apart = are_different_machines(run, *run.manifest.pairs[0])
    hosts = [sorted({machine.identity for machine in side} - {""}) for side in sides]
    if are_apart:
        old, new = ("; ".join(sorted(set(map(describe_machine, side)))[:_MOST_NAMED]) for side in sides)
        warnings.append(
            f"The two sides ran on different machines ({old} against {new}), so no verdict on time is given."
        )
    elif all(hosts) and hosts[0] != hosts[1]:
        old, new = (", ".join(side[:_MOST_NAMED]) for side in hosts)
        warnings.append(
            f"The files name different machines ({old} against {new}). Unless those are alike, a change may be theirs."
        )
    if has_single_values:
        decides = "" if are_apart else ", and the threshold alone decides"
        warnings.append(
            f"With one value a side, noise is unknown{decides}. "
            "For intervals, give each side a folder with a file for each process."
        )
    return warnings


def condition_warnings(run: Run) -> list[str]:
    """Return what about the machines and the GPU makes buildmatrix's own timings less trustworthy."""
    warnings = []
    if any(are_different_machines(run, *pair) for pair in run.manifest.pairs):
        warnings.append("The two sides ran on different machines, so no verdict on time is given. Sizes still compare.")
    elif run.manifest.kind == "compare" and run.processes:
        warnings.append("The two runs did not take turns, so drift may pass for a change. `gate` rules that out.")
    for problem in sorted({process.machine.gpu_problem or "" for process in run.processes} - {""}):
        warnings.append(f"CUDA does not start here, so the suite ran without a GPU: {problem.rstrip('.')}.")
    timed_on_gpu = [p for p in run.processes if any(c.uses_gpu or c.has_context for c in p.cells.values())]
    states = [process.gpu_state for process in timed_on_gpu if process.gpu_state]
    if others := max((state.other_processes or 0 for state in states), default=0):
        warnings.append(f"Other processes used the GPU during the run (up to {others}), which spoils GPU timings.")
    elif any(state.other_processes is None for state in states):
        warnings.append("Other processes on the GPU are not measured: a container cannot see them.")
    if reasons := sorted({reason for state in states for reason in state.throttled_by}):
        warnings.append(f"The GPU was throttled ({', '.join(reasons)}), which spoils GPU timings.")
    clocks = [state.sm_clock for state in states if state.sm_clock]
    if clocks and max(clocks) > min(clocks) * (1 + _CLOCK_SPREAD):
        spread = f"{min(clocks) / 1e6:.0f} to {max(clocks) / 1e6:.0f} MHz"
        warnings.append(f"The GPU's clock moved from {spread}. Lock it with nvidia-smi --lock-gpu-clocks.")
    return warnings


def thread_changes(index: CellIndex, base: str, head: str) -> dict[tuple[int | str, int | str], list[str]]:
    """Return the benchmarks in which two variants use different numbers of threads, by those numbers."""
    changes: dict[tuple[int | str, int | str], list[str]] = {}
    for test in index.tests(head):
        new = index.summarised(head, test, _usual_threads)
        old = new and index.summarised(base, test, _usual_threads)
        # "several" may be any number but 1.
        if old and new and old != new and (1 in (old, new) or "several" not in (old, new)):
            changes.setdefault((old, new), []).append(test)
    return changes


def _usual_threads(cells: list[Cell]) -> int | str | None:
    """Return the threads that a benchmark used in over two thirds of a variant's processes, if they agree so far."""
    counts = Counter(cell.threads for cell in cells)
    return next((threads for threads, count in counts.items() if 3 * count > 2 * counts.total()), None)
