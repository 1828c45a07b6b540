"""What about the machine makes a run's timings less trustworthy."""

from buildmatrix.results.folder import Run
from buildmatrix.results.records import Machine

_CLOCK_SPREAD = 0.05


def machine_of(run: Run, key: str) -> Machine | None:
    build = run.build_of(key)
    return next(
        (process.machine for process in run.processes if process.variant == key), build.machine if build else None
    )


def are_different_machines(run: Run, base: str, head: str) -> bool:
    old, new = machine_of(run, base), machine_of(run, head)
    # The two sides of a run or a gate take turns in the same blocks, wherever it was resumed.
    if run.manifest.kind != "compare" or not (old and new):
        return False
    return (old.identity, old.cpu, old.cores, old.gpu) != (new.identity, new.cpu, new.cores, new.gpu)


def condition_warnings(run: Run) -> list[str]:
    warnings = []
    if any(are_different_machines(run, *pair) for pair in run.manifest.pairs):
        warnings.append("The two sides ran on different machines, so no verdict on time is given. Sizes still compare.")
    elif run.manifest.kind == "compare" and run.processes:
        warnings.append("The two runs did not take turns, so drift may pass for a change. `gate` rules that out.")
    timed_on_gpu = [p for p in run.processes if any(cell.uses_gpu for cell in p.cells.values())]
    states = [process.gpu_state for process in timed_on_gpu if process.gpu_state]
    if others := max((state.other_processes for state in states), default=0):
        warnings.append(f"Other processes used the GPU during the run (up to {others}), which spoils GPU timings.")
    if reasons := sorted({reason for state in states for reason in state.throttled_by}):
        warnings.append(f"The GPU was throttled ({', '.join(reasons)}), which spoils GPU timings.")
    clocks = [state.sm_clock for state in states if state.sm_clock]
    if clocks and max(clocks) > min(clocks) * (1 + _CLOCK_SPREAD):
        spread = f"{min(clocks) / 1e6:.0f} to {max(clocks) / 1e6:.0f} MHz"
        warnings.append(f"The GPU's clock moved from {spread}. Lock it with nvidia-smi --lock-gpu-clocks.")
    return warnings
