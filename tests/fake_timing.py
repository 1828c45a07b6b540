"""Runs the scheduler on a lab of fake variants, and reads the verdicts."""

import random
from contextlib import nullcontext
from types import SimpleNamespace

from projects import ROOT
from runs import made_run

from buildmatrix.execute.timing.scheduler import Scheduler
from buildmatrix.execute.timing.suites.suite import Suite
from buildmatrix.judge.comparison import compare
from buildmatrix.matrix.recipe import Bench


def measure(lab, run=None, only=None, **settings):
    """Time a lab's variants, by default as a gate, and return the run. Nothing is written."""
    run = run or made_run()
    folder = SimpleNamespace(add_process=lambda process: None, variant_folder=str, write_text=lambda name, text: name)
    suite = Suite("t.py", {"t.py": b""}, Bench(suite="t.py", **settings))
    cache = SimpleNamespace(root=ROOT, locks=SimpleNamespace(timing=lambda gpu: nullcontext()))
    scheduler = Scheduler(folder, run, suite, lab.connections, cache, clock=lab.clock, chance=random.Random(0))
    scheduler.measure(only, profile=False)
    return run


def verdicts(run):
    return {(delta.variant, delta.name): delta.verdict for pair in compare(run).pairs for delta in pair.of("runtime")}
